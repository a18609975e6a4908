// The patterns of one operator, or of one with its clamp.

#include "conformance/cases.hpp"
#include "text.hpp"

namespace marquet::cli::conformance {
namespace {

using Patterns = std::vector<Pattern>;
using Build = std::function<Activation(Layers&)>;

// Rounded up to 4, 8, 16 or 32, it is a multiple of no larger one.
constexpr int64_t kProbeChannels = 33;
Image probe_image() { return {.batch = 2, .sizes = {5, 6}, .channels = kProbeChannels}; }
constexpr const char* kSame = "SAME_UPPER";

struct Sliding {
  std::string name;
  Geometry geometry;
  Ints sizes{9, 10};
};

// No window of these lies in the padding alone, so they suit pools too.
std::vector<Sliding> common_windows() {
  return {
      {"3x3, no padding", {}},
      {"3x3, padded", {.pads = {1, 1, 1, 1}}},
      {"3x3, stride 2, SAME_UPPER", {.strides = {2, 2}, .auto_pad = kSame}},
      {"3x3, stride 2, SAME_UPPER on even sizes", {.strides = {2, 2}, .auto_pad = kSame}, {8, 6}},
      {"3x3, stride 2, SAME_LOWER", {.strides = {2, 2}, .auto_pad = "SAME_LOWER"}, {8, 10}},
      {"3x3, stride 2, VALID", {.strides = {2, 2}, .auto_pad = "VALID"}},
      {"3x3, strides 1 and 2", {.strides = {1, 2}, .pads = {1, 1, 1, 1}}},
      {"3x3, strides 3 and 1", {.strides = {3, 1}}},
      {"3x3, four different pads", {.pads = {0, 2, 1, 0}}},
      {"3x3, pads above alone", {.pads = {2, 0, 0, 0}}},
      {"3x3, dilation 2", {.dilations = {2, 2}, .auto_pad = kSame}},
      {"3x3, dilations 1 and 3, stride 2", {.strides = {2, 2}, .dilations = {1, 3}, .pads = {1, 2, 0, 1}}},
      {"2x2, stride 2", {.kernel = {2, 2}, .strides = {2, 2}}},
      {"2x2, SAME_UPPER", {.kernel = {2, 2}, .auto_pad = kSame}},
      {"2x3, stride 4", {.kernel = {2, 3}, .strides = {4, 4}}, {11, 13}},
      {"1x5", {.kernel = {1, 5}, .pads = {0, 2, 0, 2}}},
      {"4x1", {.kernel = {4, 1}, .auto_pad = kSame}},
      {"5x5, stride 2", {.kernel = {5, 5}, .strides = {2, 2}, .auto_pad = kSame}},
      {"5x5 on a smaller image", {.kernel = {5, 5}, .pads = {2, 2, 2, 2}}, {2, 3}},
      {"7x7 on all of the image", {.kernel = {7, 7}}, {7, 7}},
      {"one axis", {.kernel = {3}, .strides = {2}, .pads = {1, 2}}, {21}},
      {"three axes", {.kernel = {2, 3, 2}, .pads = {1, 0, 0, 0, 1, 1}}, {4, 5, 3}}};
}

std::vector<Sliding> convolution_windows() {
  std::vector<Sliding> windows = common_windows();
  windows.insert(windows.end(),
                 {{"1x1, stride 2", {.kernel = {1, 1}, .strides = {2, 2}}},
                  {"1x1, padded", {.kernel = {1, 1}, .pads = {1, 0, 2, 1}}},
                  {"3x3, dilation 9", {.dilations = {9, 9}, .auto_pad = kSame}, {12, 11}},
                  {"11x11, stride 4", {.kernel = {11, 11}, .strides = {4, 4}}, {15, 20}},
                  {"5x5", {.kernel = {5, 5}, .auto_pad = kSame}},
                  {"7x7, stride 2", {.kernel = {7, 7}, .strides = {2, 2}, .pads = {3, 3, 3, 3}}, {13, 12}}});
  return windows;
}

std::vector<Sliding> pool_windows(bool averages) {
  std::vector<Sliding> windows = common_windows();
  windows.insert(
      windows.end(),
      {{"3x3, stride 2, ceil_mode", {.strides = {2, 2}, .ceil_mode = true}, {8, 10}},
       {"3x3, stride 2, padded, ceil_mode", {.strides = {2, 2}, .pads = {1, 1, 1, 1}, .ceil_mode = true}}});
  if (!averages) return windows;
  windows.insert(windows.end(),
                 {{"3x3, count_include_pad", {.pads = {1, 1, 1, 1}, .count_include_pad = true}},
                  {"3x3, different pads, count_include_pad",
                   {.strides = {2, 1}, .pads = {0, 2, 1, 0}, .count_include_pad = true}},
                  {"3x3, ceil_mode, count_include_pad",
                   {.strides = {2, 2}, .pads = {1, 1, 1, 1}, .ceil_mode = true, .count_include_pad = true}}});
  return windows;
}

// Windows take turns at numbers of channels, so that each feature of a window meets whole and partial
// vectors.
void add_windows(Patterns& patterns, const std::vector<Sliding>& windows,
                 const std::function<Activation(Layers&, const Activation&, const Geometry&)>& layer) {
  constexpr int64_t kChannels[] = {5, 8, 3, 17, 16};
  for (const Sliding& window : windows) {
    const Image image{.sizes = window.sizes, .channels = kChannels[patterns.size() % std::size(kChannels)]};
    patterns.push_back({window.name, [=](Layers& l) { return layer(l, l.image(image), window.geometry); }});
  }
}

// On both sides of the sizes at which tiles, counters and local memories end.
void add_images(Patterns& patterns, const std::function<Activation(Layers&, const Activation&)>& layer) {
  const std::pair<const char*, Image> images[] = {
      {"a batch of 3", {.batch = 3, .sizes = {5, 4}}},
      {"one channel", {.channels = 1}},
      {"64 channels of 16x16", {.sizes = {16, 16}, .channels = 64}},
      {"263 channels", {.sizes = {3, 4}, .channels = 263}},
      {"one pixel", {.sizes = {1, 1}, .channels = 40}},
      {"a wide image", {.sizes = {3, 261}, .channels = 4}},
      {"a tall image", {.sizes = {259, 2}, .channels = 4}},
      {"over 65,536 elements", {.sizes = {131, 129}, .channels = 4}}};
  for (const auto& entry : images)
    patterns.push_back(
        {entry.first, [=](Layers& l) { return layer(l, l.image(entry.second)); }, Coverage::kTypes});
}

// `layer` makes a product of one input, whose elements it is told.
void add_product_numbers(Patterns& patterns,
                         const std::function<Activation(Layers&, const Spread&, Product)>& layer) {
  const auto add = [&](const char* name, Coverage coverage, const Spread& input, const Product& product) {
    patterns.push_back({name, [=](Layers& l) { return layer(l, input, product); }, coverage});
  };
  add("rounding", Coverage::kVariants, {}, {});
  add("no bias", Coverage::kTypesAndLayouts, {}, {.has_bias = false});
  add("results that saturate", Coverage::kByteVariants, {}, {.result = {.range = 0.8}});
  add("zero points at the bottom", Coverage::kByteVariants, {.range = 1, .zero = 0},
      {.result = {.range = 1.5, .zero = 0}});
  add("an input's zero point at the top", Coverage::kTypes, {.range = 1, .zero = 1}, {});
  add("zero points in the middle", Coverage::kTypes, {.zero = 0.5}, {.result = {.zero = 0.5}});
  add("a multiplier above 1", Coverage::kByteVariants, {.zero = 0.5, .from = 0.48, .to = 0.52},
      {.sums = Sums::kTiny});
  patterns.push_back({"Relu", [=](Layers& l) { return l.op("Relu", {layer(l, {}, {})}); }});
  patterns.push_back({"a clamp", [=](Layers& l) { return l.clamp(layer(l, {}, {}), -0.75, 1); }});
  patterns.push_back(
      {"ReLU6", [=](Layers& l) { return l.clamp(layer(l, {.range = 8}, {.result = {.range = 9}}), 0, 6); },
       Coverage::kTypes});
}

constexpr Spread kUpperHalf{.range = 1.5, .zero = 0, .from = 0.5};

Family convolutions() {
  Patterns patterns{{"3x3",
                     [](Layers& l) {
                       return l.conv(l.image(probe_image()),
                                     {.filters = 35, .geometry = {.auto_pad = kSame}});
                     },
                     Coverage::kTypesAndLayouts, Effort::kSettings},
                    {"1x1",
                     [](Layers& l) {
                       return l.conv(l.image(probe_image()), {.filters = 67, .geometry = {.kernel = {1, 1}}});
                     },
                     Coverage::kTypesAndLayouts, Effort::kBuffers}};
  add_windows(patterns, convolution_windows(), [](Layers& l, const Activation& x, const Geometry& geometry) {
    return l.conv(x,
                  {.filters = l.channels_of(x) + (l.channels_of(x) % 2 == 0 ? 8 : 2), .geometry = geometry});
  });
  add_images(patterns, [](Layers& l, const Activation& x) {
    return l.conv(x, {.filters = 4, .geometry = {.auto_pad = kSame}});
  });
  add_product_numbers(patterns, [](Layers& l, const Spread& input, Product product) {
    product.filters = 12;
    product.geometry = product.sums == Sums::kTiny ? Geometry{.kernel = {1, 1}} : Geometry{.auto_pad = kSame};
    return l.conv(l.image({}, input), product);
  });
  const auto add = [&](const std::string& name, const Image& image, const Product& product, Coverage coverage,
                       const Spread& input = {}) {
    patterns.push_back({name, [=](Layers& l) { return l.conv(l.image(image, input), product); }, coverage});
  };
  add("2 groups", {.channels = 8}, {.filters = 12, .geometry = {.auto_pad = kSame}, .groups = 2},
      Coverage::kTypesAndLayouts);
  add("4 groups, stride 2", {.batch = 2, .channels = 12},
      {.filters = 20, .geometry = {.strides = {2, 2}}, .groups = 4}, Coverage::kTypesAndLayouts);
  for (const auto& [channels, filters] :
       {std::pair{2, 1}, {15, 17}, {32, 32}, {65, 31}, {129, 63}, {24, 261}}) {
    add(formatted("1x1, {} channels to {}", channels, filters), {.sizes = {5, 7}, .channels = channels},
        {.filters = filters, .geometry = {.kernel = {1, 1}}}, Coverage::kTypes);
  }
  add("a depth of 4,644", {.sizes = {3, 4}, .channels = 516}, {.filters = 9, .geometry = {.auto_pad = kSame}},
      Coverage::kTypes);
  add("1x1, a depth of 1,283", {.sizes = {2, 3}, .channels = 1283},
      {.filters = 20, .geometry = {.kernel = {1, 1}}}, Coverage::kTypes);
  add("huge sums that the bias cancels", {.sizes = {4, 6}, .channels = 256},
      {.filters = 12, .sums = Sums::kOneSided}, Coverage::kByteVariants, kUpperHalf);
  add_convolution_graphs(patterns);
  return {
      .name = "Conv", .layouts = Layouts::kChannels, .has_weights = true, .patterns = std::move(patterns)};
}

Family depthwise_convolutions() {
  const auto layer = [](Layers& l, const Activation& x, const Geometry& geometry) {
    return l.conv(x, {.geometry = geometry, .depth_multiplier = 1});
  };
  Patterns patterns{{"3x3", [=](Layers& l) { return layer(l, l.image(probe_image()), {.auto_pad = kSame}); },
                     Coverage::kTypesAndLayouts, Effort::kSettings},
                    {"1x1", [=](Layers& l) { return layer(l, l.image(probe_image()), {.kernel = {1, 1}}); },
                     Coverage::kTypes}};
  add_windows(patterns, convolution_windows(), layer);
  add_images(patterns, [=](Layers& l, const Activation& x) { return layer(l, x, {.auto_pad = kSame}); });
  add_product_numbers(patterns, [](Layers& l, const Spread& input, Product product) {
    product.geometry = {.auto_pad = kSame};
    product.depth_multiplier = 1;
    return l.conv(l.image({.channels = 12}, input), product);
  });
  for (const int multiplier : {2, 3}) {
    patterns.push_back({formatted("a depth multiplier of {}", multiplier), [=](Layers& l) {
                          return l.conv(l.image({}),
                                        {.geometry = {.strides = {1, multiplier - 1}, .auto_pad = kSame},
                                         .depth_multiplier = multiplier});
                        }});
  }
  return {.name = "depthwise Conv",
          .layouts = Layouts::kChannels,
          .has_weights = true,
          .patterns = std::move(patterns)};
}

Family transposed_convolutions() {
  Patterns patterns;
  const auto add = [&](const char* name, const Image& image, const Geometry& geometry, Coverage coverage) {
    patterns.push_back({name,
                        [=](Layers& l) { return l.conv_transpose(l.image(image), {.geometry = geometry}); },
                        coverage});
  };
  const Image small{.sizes = {4, 5}};
  add("2x2, stride 2", probe_image(), {.kernel = {2, 2}, .strides = {2, 2}}, Coverage::kTypesAndLayouts);
  add("3x3, stride 2, SAME_UPPER", probe_image(), {.strides = {2, 2}, .auto_pad = kSame},
      Coverage::kTypesAndLayouts);
  add("3x3", small, {}, Coverage::kTypes);
  add("4x3, pads and output_padding", small,
      {.kernel = {4, 3}, .strides = {2, 3}, .pads = {1, 0, 2, 1}, .output_padding = {1, 2}},
      Coverage::kTypesAndLayouts);
  add("rounding", small, {.kernel = {4, 4}, .strides = {2, 2}, .pads = {1, 1, 1, 1}}, Coverage::kVariants);
  return {.name = "ConvTranspose",
          .layouts = Layouts::kChannels,
          .has_weights = true,
          .patterns = std::move(patterns)};
}

Family dense_layers() {
  Patterns patterns;
  const auto add = [&](const Shape& shape, int64_t filters, Coverage coverage,
                       Effort effort = Effort::kRuns) {
    patterns.push_back({formatted("{} to {} columns", shape, filters),
                        [=](Layers& l) { return l.dense(l.tensor(shape), {.filters = filters}); }, coverage,
                        effort});
  };
  add({5, kProbeChannels}, 35, Coverage::kTypesAndLayouts, Effort::kSettings);
  add({2, 3, kProbeChannels}, 35, Coverage::kTypesAndLayouts);
  add({1, 1283}, 101, Coverage::kTypesAndLayouts);
  add({1, 4099}, 17, Coverage::kTypes);
  add({1, 16}, 1001, Coverage::kTypes);
  add({2, 1, 3, 7}, 9, Coverage::kTypes);
  add({64, 64}, 64, Coverage::kTypes);
  add({67, 1}, 15, Coverage::kTypes);
  add({259, 15}, 1, Coverage::kTypes);
  add_product_numbers(patterns, [](Layers& l, const Spread& input, Product product) {
    product.filters = 70;
    return l.dense(l.tensor({9, product.sums == Sums::kTiny ? 5 : 40}, input), product);
  });
  patterns.push_back({"huge sums that the bias cancels",
                      [](Layers& l) {
                        return l.dense(l.tensor({3, 2304}, kUpperHalf),
                                       {.filters = 24, .sums = Sums::kOneSided});
                      },
                      Coverage::kByteVariants});
  add_dense_graphs(patterns);
  return {.name = "MatMul",
          .layouts = Layouts::kTransposedWeights,
          .has_weights = true,
          .patterns = std::move(patterns)};
}

Family pools(const std::string& op) {
  const auto layer = [op](Layers& l, const Activation& x, const Geometry& geometry) {
    return l.pool(op, x, geometry);
  };
  Patterns patterns{{"unequal scales",
                     [=](Layers& l) {
                       return l.pool(op, l.image(probe_image()), {.kernel = {2, 2}, .strides = {2, 2}},
                                     Spread{.range = 2.3});
                     }},
                    {"3x3", [=](Layers& l) { return layer(l, l.image(probe_image()), {.auto_pad = kSame}); },
                     Coverage::kTypes, Effort::kSettings}};
  add_windows(patterns, pool_windows(op == "AveragePool"), layer);
  add_images(patterns, [=](Layers& l, const Activation& x) { return layer(l, x, {.auto_pad = kSame}); });
  const auto add = [&](const char* name, Coverage coverage, const Build& build) {
    patterns.push_back({name, build, coverage});
  };
  add("rounding", Coverage::kVariants, [=](Layers& l) { return layer(l, l.image({.channels = 12}), {}); });
  add("negative values", Coverage::kTypes,
      [=](Layers& l) { return layer(l, l.image({}, {.to = 0.3}), {.auto_pad = kSame}); });
  add("21x21 of high values", Coverage::kTypes, [=](Layers& l) {
    return layer(l, l.image({.sizes = {22, 21}}, {.from = 0.75}), {.kernel = {21, 21}});
  });
  add("a clamp", Coverage::kTypes,
      [=](Layers& l) { return l.clamp(layer(l, l.image({}), {.kernel = {2, 2}}), -0.25, 0.75); });
  return {.name = op, .layouts = Layouts::kChannels, .patterns = std::move(patterns)};
}

Family means() {
  const auto mean = [](const Image& image, bool keeps_axes, const Spread& input = {}) {
    return [=](Layers& l) { return l.mean(l.image(image, input), keeps_axes); };
  };
  return {.name = "ReduceMean",
          .layouts = Layouts::kChannels,
          .patterns = {
              {"keeping the axes", mean(probe_image(), true), Coverage::kTypesAndLayouts, Effort::kBuffers},
              {"dropping the axes", mean(probe_image(), false)},
              {"1,283 channels of 7x7", mean({.sizes = {7, 7}, .channels = 1283}, false), Coverage::kTypes},
              {"33x35 of high values", mean({.sizes = {33, 35}}, true, {.range = 0.6, .from = 0.7}),
               Coverage::kTypes},
              {"rounding", mean({.sizes = {3, 5}, .channels = 200}, true), Coverage::kVariants}}};
}

Family arithmetic(const std::string& op) {
  Patterns patterns;
  const auto add = [&](const std::string& name, const Shape& a, const Shape& b,
                       Effort effort = Effort::kRuns) {
    patterns.push_back({name,
                        [=](Layers& l) {
                          const Activation first = l.tensor(a);
                          return l.binary(op, first, l.tensor(b));
                        },
                        Coverage::kTypes, effort});
  };
  const Shape four{2, 3, 5, kProbeChannels};
  add("rank 4", four, four, Effort::kSettings);
  add("rank 2", {3, kProbeChannels}, {3, kProbeChannels});
  add("by the last axis", four, {kProbeChannels});
  add("by image and channel", four, {2, 1, 1, kProbeChannels});
  add("the first input broadcast", {1, 3, 1, 1}, four);
  add("by one number", four, {1});
  const Shape shape{1, 5, 7, 19};
  const auto add_numbers = [&](const char* name, Coverage coverage, const Spread& a, const Spread& b,
                               const Spread& result) {
    patterns.push_back({name,
                        [=](Layers& l) {
                          const Activation first = l.tensor(shape, a);
                          return l.binary(op, first, l.tensor(shape, b), result);
                        },
                        coverage});
  };
  add_numbers("rounding", Coverage::kVariants, {}, {}, {});
  add_numbers("results that saturate", Coverage::kByteVariants, {}, {}, {.range = 1.1});
  add_numbers("a larger scale first", Coverage::kTypes, {.range = 4}, {.range = 0.6}, {});
  add_numbers("a larger scale second", Coverage::kTypes, {.range = 0.4, .zero = 0}, {.range = 4}, {});
  patterns.push_back({"a constant",
                      [=](Layers& l) {
                        const Activation first = l.tensor(shape);
                        return l.binary(op, first, l.constant(shape));
                      },
                      Coverage::kTypes});
  patterns.push_back({"one value twice",
                      [=](Layers& l) {
                        const Activation x = l.tensor(shape);
                        return l.binary(op, x, x);
                      },
                      Coverage::kTypes});
  patterns.push_back({"a clamp",
                      [=](Layers& l) {
                        const Activation first = l.tensor(shape);
                        return l.clamp(l.binary(op, first, l.tensor(shape)), -0.5, 1.25);
                      },
                      Coverage::kTypes});
  if (op != "Add") return {.name = op, .patterns = std::move(patterns)};
  for (const Shape& other : {Shape{67}, Shape{2, 5, 9}, Shape{2, 3, 2, 3, 5}, Shape{2, 1, 3, 2, 3, 5}})
    add(formatted("rank {}", other.size()), other, other);
  add("one element", {1, 1, 1, 1}, {1, 1, 1, 1});
  add("4,096 elements", {1, 16, 8, 32}, {1, 16, 8, 32});
  add("over 65,536 elements", {1, 67, 59, 17}, {1, 67, 59, 17});
  add_sum_graphs(patterns);
  return {.name = op, .patterns = std::move(patterns)};
}

// Of one input, with any shape.
Family function(const std::string& name, const std::function<Activation(Layers&, const Activation&)>& layer,
                const Spread& input = {}) {
  const auto on = [&](const Shape& shape) {
    return [=](Layers& l) { return layer(l, l.tensor(shape, input)); };
  };
  return {.name = name,
          .patterns = {{"rank 4", on({2, 3, 5, kProbeChannels}), Coverage::kTypes},
                       {"rank 2", on({37, kProbeChannels}), Coverage::kVariants}}};
}

void add_functions(std::vector<Family>& families) {
  const Spread wide{.range = 5};
  const Spread result{.range = 2.5};
  families.push_back(function("Relu", [](Layers& l, const Activation& x) { return l.op("Relu", {x}); }));
  families.back().patterns.push_back({"unequal scales",
                                      [=](Layers& l) {
                                        return l.op("Relu", {l.tensor({1, 5, 7, 19})}, {},
                                                    Spread{.range = 1.1, .zero = 0});
                                      },
                                      Coverage::kByteVariants});
  families.push_back(function("Clip", [](Layers& l, const Activation& x) { return l.clamp(x, -0.75, 1); }));
  families.back().patterns.push_back({"unequal scales",
                                      [=](Layers& l) {
                                        return l.op("Clip", {l.tensor({1, 5, 7, 19})}, {},
                                                    Spread{.range = 1.3},
                                                    {l.trial.scalar(-0.75F), l.trial.scalar(1)});
                                      },
                                      Coverage::kByteVariants});
  families.push_back(function("LeakyRelu", [=](Layers& l, const Activation& x) {
    return l.op("LeakyRelu", {x}, {{"alpha", 0.3}}, result);
  }));
  families.push_back(function(
      "HardSwish", [=](Layers& l, const Activation& x) { return l.op("HardSwish", {x}, {}, wide); }, wide));
  families.push_back(
      function("Sigmoid", [](Layers& l, const Activation& x) { return l.bounded("Sigmoid", x, 0); }, wide));
  families.push_back(
      function("Tanh", [](Layers& l, const Activation& x) { return l.bounded("Tanh", x, -1); }));
  families.push_back(function(
      "Softmax", [](Layers& l, const Activation& x) { return l.bounded("Softmax", x, 0); }, {.range = 6}));
  families.back().patterns.push_back(
      {"1,001 classes", [](Layers& l) { return l.bounded("Softmax", l.tensor({1, 1001}, {.range = 90}), 0); },
       Coverage::kTypes});
}

void add_movement_families(std::vector<Family>& families) {
  const auto add = [&](const char* name, Patterns patterns) {
    families.push_back({.name = name, .layouts = Layouts::kChannels, .patterns = std::move(patterns)});
  };
  add("Concat", {{"unequal scales",
                  [](Layers& l) {
                    const Activation x = l.image(probe_image());
                    return l.op("Concat", {x, l.image(probe_image())}, {{"axis", l.channel_axis(x)}},
                                Spread{.range = 2.2});
                  }},
                 {"three sets of channels",
                  [](Layers& l) {
                    const Activation x = l.image(probe_image());
                    return l.op("Concat",
                                {x, l.image_like(x, {.batch = 2, .sizes = {5, 6}, .channels = 3}), x},
                                {{"axis", l.channel_axis(x)}});
                  }},
                 {"on the third axis", [](Layers& l) {
                    const Activation x = l.image({});
                    return l.op("Concat", {x, l.image_like(x, {})}, {{"axis", 2}});
                  }}});
  const auto pad = [](int64_t channels) {
    return [=](Layers& l) {
      Ints pads = l.by_axis(0, {1, 0}, 0);
      for (const int64_t after : l.by_axis(0, {2, 3}, channels)) pads.push_back(after);
      return l.op("Pad", {l.image(probe_image())}, {}, {}, {l.trial.integers(pads)});
    };
  };
  add("Pad", {{"rows and columns", pad(0)}, {"channels too", pad(kProbeChannels - 1)}});
  const auto resize = [](const char* mode, const char* coordinates, const Ints& sizes) {
    return [=](Layers& l) {
      const Activation x = l.image(probe_image());
      return l.op(
          "Resize", {x},
          {{"mode", mode}, {"coordinate_transformation_mode", coordinates}, {"nearest_mode", "floor"}}, {},
          {Symbol(), Symbol(), l.trial.integers(l.by_axis(l.shape_of(x)[0], sizes, l.channels_of(x)))});
    };
  };
  add("Resize",
      {{"nearest", resize("nearest", "asymmetric", {10, 12})},
       {"linear", resize("linear", "half_pixel", {10, 12})},
       {"linear with aligned corners", resize("linear", "align_corners", {8, 4}), Coverage::kTypes}});
}

}  // namespace

std::vector<Family> all_families() {
  std::vector<Family> families{convolutions(),   depthwise_convolutions(), transposed_convolutions(),
                               dense_layers(),   pools("MaxPool"),         pools("AveragePool"),
                               means(),          arithmetic("Add"),        arithmetic("Sub"),
                               arithmetic("Mul")};
  add_functions(families);
  add_movement_families(families);
  add_odd_patterns(families);
  return families;
}

}  // namespace marquet::cli::conformance
