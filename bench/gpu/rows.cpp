#include "rows.hpp"

#include <numbers>

#include "text/format.hpp"

namespace gpu_check {
namespace {

using marquet::formatted;
using Term = Net::Term;

// A Relu halves the variance. A residual branch adds little, so that no depth overflows half precision.
constexpr float kBeforeRelu = std::numbers::sqrt2_v<float>;
constexpr float kBeforeSum = 0.3F;
constexpr float kScaleDeviation = 0.1F;

Term relu(Net& net, const Term& x) { return net.op("Relu", {x}, {}, "F.relu({0})"); }

Term relu6(Net& net, const Term& x) {
  return net.op("Clip", {x, net.constant({}, 0, 0), net.constant({}, 0, 6)}, {}, "F.relu6({0})");
}

Term layer_norm(Net& net, const Term& x) {
  const Shape row{x.shape.back()};
  return net.op("LayerNormalization",
                {x, net.constant(row, kScaleDeviation, 1), net.constant(row, kScaleDeviation)}, {},
                formatted("F.layer_norm({{0}}, [{}], {{1}}, {{2}})", row[0]));
}

Term rms_norm(Net& net, const Term& x) {
  return net.op("RMSNormalization", {x, net.constant({x.shape.back()}, kScaleDeviation, 1)}, {},
                "rms_norm({0}, {1})");
}

Term split_heads(Net& net, const Term& x, int64_t heads) {
  return net.transpose(net.reshape(x, {1, x.shape[1], heads, x.shape[2] / heads}), {0, 2, 1, 3});
}

Term attend(Net& net, const Term& queries, const Term& keys, const Term& values) {
  const Shape& sizes = queries.shape;
  net.flops += 4.0 * sizes[1] * sizes[2] * sizes[3] * keys.shape[2];
  const Term heads = net.op("Attention", {queries, keys, values}, {}, "attend({0}, {1}, {2})");
  return net.reshape(net.transpose(heads, {0, 2, 1, 3}), {1, sizes[2], sizes[1] * sizes[3]});
}

void classify(Net& net, const Term& features) {
  constexpr int64_t kClasses = 1000;
  const Term means =
      net.op("ReduceMean", {features, net.sizes({2, 3})}, {{"keepdims", int64_t{0}}}, "{0}.mean((2, 3))");
  net.finish(net.project(means, kClasses, true));
}

void resnet50(Net& net) {
  struct Stage {
    int64_t width;
    int blocks;
    int64_t stride;
  };
  Term x = relu(net, net.convolve(net.image(3, 224), {.filters = 64, .taps = 7, .stride = 2}, kBeforeRelu));
  x = net.op("MaxPool", {x}, {{"kernel_shape", Shape{3, 3}}, {"strides", Shape{2, 2}}, {"pads", Shape(4, 1)}},
             "F.max_pool2d({0}, 3, 2, 1)");
  for (const auto [width, blocks, first_stride] : {Stage{64, 3, 1}, {128, 4, 2}, {256, 6, 2}, {512, 3, 2}}) {
    for (int block = 0; block < blocks; ++block) {
      const int64_t stride = block == 0 ? first_stride : 1;
      Term y = relu(net, net.convolve(x, {.filters = width}, kBeforeRelu));
      y = relu(net, net.convolve(y, {.filters = width, .taps = 3, .stride = stride}, kBeforeRelu));
      y = net.convolve(y, {.filters = 4 * width}, kBeforeSum);
      if (block == 0) x = net.convolve(x, {.filters = 4 * width, .stride = stride});
      x = relu(net, net.add(y, x));
    }
  }
  classify(net, x);
}

void mobilenet_v2(Net& net) {
  struct Stage {
    int64_t expansion;
    int64_t width;
    int blocks;
    int64_t stride;
  };
  constexpr Stage kStages[] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                               {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};
  const auto clipped = [&](const Term& x, const Convolution& layer) {
    return relu6(net, net.convolve(x, layer, kBeforeRelu));
  };
  Term x = clipped(net.image(3, 224), {.filters = 32, .taps = 3, .stride = 2});
  for (const Stage& stage : kStages) {
    for (int block = 0; block < stage.blocks; ++block) {
      const int64_t inner = x.shape[1] * stage.expansion;
      Term y = stage.expansion == 1 ? x : clipped(x, {.filters = inner});
      y = clipped(y, {.filters = inner, .taps = 3, .stride = block == 0 ? stage.stride : 1, .groups = inner});
      y = net.convolve(y, {.filters = stage.width}, block == 0 ? 1 : kBeforeSum);
      x = block == 0 ? y : net.add(y, x);
    }
  }
  classify(net, clipped(x, {.filters = 1280}));
}

// MiniLM-L6, from the embeddings of 128 tokens on.
void minilm(Net& net) {
  constexpr int kLayers = 6;
  constexpr int64_t kTokens = 128, kWidth = 384, kHeads = 12, kInner = 1536;
  Term x = layer_norm(net, net.input({1, kTokens, kWidth}));
  for (int layer = 0; layer < kLayers; ++layer) {
    const auto heads = [&] { return split_heads(net, net.project(x, kWidth, true), kHeads); };
    const Term parts[] = {heads(), heads(), heads()};
    x = layer_norm(net, net.add(net.project(attend(net, parts[0], parts[1], parts[2]), kWidth, true), x));
    const Term inner = net.op("Gelu", {net.project(x, kInner, true)}, {}, "F.gelu({0})");
    x = layer_norm(net, net.add(net.project(inner, kWidth, true), x));
  }
  net.finish(x);
}

// One token after 255, with SmolLM2-135M's layers. There are fewer of them and of its words, to fit a board.
void decoder(Net& net) {
  constexpr int kLayers = 8;
  constexpr int64_t kPast = 255, kHeads = 9, kSharedHeads = 3, kHead = 64, kInner = 1536, kWords = 16384;
  constexpr int64_t kWidth = kHeads * kHead;
  const Term cosines = net.input({1, 1, kHead / 2});
  const Term sines = net.input({1, 1, kHead / 2});
  const auto rotated = [&](const Term& x) {
    return net.op("RotaryEmbedding", {x, cosines, sines}, {}, "rotate({0}, {1}, {2})");
  };
  const auto after_past = [&](const Term& x) {
    return net.op("Concat", {net.input({1, kSharedHeads, kPast, kHead}), x}, {{"axis", int64_t{2}}},
                  "torch.cat(({0}, {1}), 2)");
  };
  Term x = net.input({1, 1, kWidth});
  for (int layer = 0; layer < kLayers; ++layer) {
    Term y = rms_norm(net, x);
    const auto heads = [&](int64_t count) { return split_heads(net, net.project(y, count * kHead), count); };
    const Term queries = rotated(heads(kHeads));
    const Term keys = after_past(rotated(heads(kSharedHeads)));
    const Term values = after_past(heads(kSharedHeads));
    x = net.add(net.project(attend(net, queries, keys, values), kWidth), x);
    y = rms_norm(net, x);
    const Term gate = net.op("Swish", {net.project(y, kInner)}, {}, "F.silu({0})");
    x = net.add(net.project(net.op("Mul", {gate, net.project(y, kInner)}, {}, "{0} * {1}"), kWidth), x);
  }
  net.finish(net.project(rms_norm(net, x), kWords));
}

Row by_constant(int64_t rows, int64_t depth, int64_t columns) {
  const auto build = [=](Net& net) {
    const Term x = net.input({rows, depth});
    net.finish(net.four_bit ? net.project(x, columns) : net.multiply(x, net.constant({depth, columns}, 1)));
    net.is_one_product = !net.four_bit;
  };
  return {.name = formatted("{}x{} by constant {}x{}", rows, depth, depth, columns), .build = build};
}

Row squares(int64_t side) {
  const auto build = [=](Net& net) {
    const Term x = net.input({side, side});
    net.finish(net.multiply(x, net.input({side, side})));
    net.is_one_product = true;
  };
  return {.name = formatted("{}x{} by {}x{}", side, side, side, side), .build = build};
}

Row convolution(int64_t channels, int64_t side, const Convolution& layer) {
  const auto build = [=](Net& net) {
    net.finish_image(net.convolve(net.image(channels, side), layer, 1, false));
    if (layer.groups == 1) net.one_convolution = layer;
  };
  return {.name = formatted("{} {}x{}/{}, {} to {} at {}x{}", layer.groups == 1 ? "Conv" : "Depthwise",
                            layer.taps, layer.taps, layer.stride, channels, layer.filters, side, side),
          .build = build};
}

void softmax(Net& net) { net.finish(net.op("Softmax", {net.input({1, 49152})}, {}, "F.softmax({0}, -1)")); }

void normalization(Net& net) { net.finish(layer_norm(net, net.input({512, 768}))); }

void attention(Net& net) {
  const Shape shape{1, 12, 512, 64};
  const Term parts[] = {net.input(shape), net.input(shape), net.input(shape)};
  net.finish(attend(net, parts[0], parts[1], parts[2]));
}

Row in_half_precision(Row row) {
  row.name += ", f16";
  row.precision = marquet::Precision::kF16;
  return row;
}

Row with_four_bits(Row row) {
  row.name += ", 4-bit";
  row.build = [plain = row.build](Net& net) {
    net.four_bit = true;
    plain(net);
  };
  return row;
}

Row also_short(Row row) {
  row.in_short_form = true;
  return row;
}

}  // namespace

std::vector<Row> all_rows() {
  const Row resnet{.name = "ResNet-50", .build = resnet50};
  const Row mobilenet{.name = "MobileNetV2", .build = mobilenet_v2};
  const Row encoder{.name = "MiniLM, 128 tokens", .build = minilm};
  const Row token{.name = "Decoder, one token", .build = decoder};
  return {also_short(by_constant(1, 4096, 1024)),
          also_short(convolution(512, 7, {.filters = 512, .taps = 3})),
          also_short({.name = "Softmax of 49152", .build = softmax}),
          also_short(mobilenet),
          also_short(resnet),
          also_short(encoder),
          also_short(token),
          squares(1024),
          with_four_bits(token),
          in_half_precision(resnet),
          convolution(64, 56, {.filters = 64, .taps = 3}),
          convolution(64, 56, {.filters = 256}),
          by_constant(128, 384, 1536),
          {.name = "Attention, 12 heads of 512x64", .build = attention},
          convolution(144, 56, {.filters = 144, .taps = 3, .groups = 144}),
          with_four_bits(by_constant(1, 4096, 4096)),
          in_half_precision(encoder),
          in_half_precision(mobilenet),
          {.name = "Layer normalisation of 512x768", .build = normalization},
          convolution(3, 224, {.filters = 64, .taps = 7, .stride = 2}),
          convolution(256, 14, {.filters = 256, .taps = 3}),
          convolution(2048, 7, {.filters = 512}),
          by_constant(197, 3072, 768),
          in_half_precision(by_constant(1024, 1024, 1024)),
          squares(256)};
}

}  // namespace gpu_check
