// Convolutions, and Col2Im, which is a transposed one without weights.

#include <cmath>
#include <utility>

#include "base/interruption.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/pixels.hpp"
#include "ops/reference/products.hpp"

namespace marquet {
namespace {

bool is_transposed(const Node& node) { return node.op == Op::kConvTranspose; }

// Sets the output's shape. None until a rank is known.
std::optional<Spatial> infer_geometry(const Inference& rule) {
  if (!rule.type(0).ranked && !rule.type(1).ranked) return std::nullopt;
  const int rank = rule.rank(rule.type(0).ranked ? 0 : 1);
  const Shape weights = shape_of_rank(rule, 1, rank);
  const Spatial spatial = spatial_of(rule.node, shape_of_rank(rule, 0, rank), weights);
  const int64_t channels = is_transposed(rule.node) ? weights[0] : size_product(weights[1], spatial.groups);
  if (!sizes_agree(channels, spatial.channels)) {
    invalid("the weights have {} input channels, but {} has {}", channels, rule.mention(0), spatial.channels);
  }
  rule.set_shape(0, spatial.output_shape());
  return spatial;
}

void infer_conv(const Inference& rule) {
  expect_reals(rule, {0});
  expect_product_operands(rule);
  if (const std::optional<Spatial> spatial = infer_geometry(rule)) expect_shape(rule, 2, {spatial->filters});
}

void infer_conv_integer(const Inference& rule) {
  expect_integer_product_operands(rule);
  expect_one_element(rule, 2);
  const std::optional<Spatial> spatial = infer_geometry(rule);
  if (spatial && rule.has(3) && !sizes_agree(rule.type(3).count(), 1))
    expect_shape(rule, 3, {spatial->filters});
}

// The same taps, seen from the other side: a transposed convolution's input becomes the output.
Spatial reversed(Spatial spatial) {
  for (SpatialAxis& axis : spatial.axes) std::swap(axis.input, axis.output);
  return spatial;
}

// To tap x filter x channel of the filter's group.
Doubles weights_by_tap(Doubles weights, const Spatial& spatial, bool transposed, Scratch& scratch) {
  const int64_t taps = spatial.product(&SpatialAxis::kernel);
  const int64_t depth = spatial.channels / spatial.groups;
  if (!transposed) return permuted(weights, {spatial.filters, depth, taps}, {2, 0, 1}, scratch);
  return permuted(weights, {spatial.groups, depth, spatial.filters / spatial.groups, taps}, {3, 0, 2, 1},
                  scratch);
}

// Adds to each filter's sum what one tap makes of one input pixel.
void apply_tap(const Spatial& spatial, const double* pixel, const double* weights, double* sums) {
  const int64_t depth = spatial.channels / spatial.groups;
  const int64_t width = spatial.filters / spatial.groups;
  for (int64_t group = 0; group < spatial.groups; ++group, pixel += depth) {
    for (int64_t filter = 0; filter < width; ++filter, weights += depth) {
      *sums++ += dot_product(pixel, weights, depth);
    }
  }
}

Dims sums_shape(const Spatial& spatial) {
  return {spatial.batch, spatial.product(&SpatialAxis::output), spatial.filters};
}

// From operands in the node's layouts, to sums of sums_shape().
Doubles convolve(const Evaluation& call, const Spatial& spatial, Doubles input, Doubles weights) {
  const Doubles sums = filled_doubles(call.output(0).count(), 0, call.scratch);
  if (input.empty()) return sums;
  const bool transposed = is_transposed(call.node);
  input = to_pixels(input, spatial, call.scratch);
  weights = weights_by_tap(weights, spatial, transposed, call.scratch);
  const int64_t tap_size = spatial.filters * (spatial.channels / spatial.groups);
  const Spatial walk = transposed ? reversed(spatial) : spatial;
  const Dims centers = walk.sizes(&SpatialAxis::output);
  const int64_t reached = walk.product(&SpatialAxis::input);
  Dims index(centers.size());
  for (int64_t item = 0, center = 0; item < spatial.batch; ++item) {
    do {
      for_each_tap(walk, index, [&](int64_t tap, int64_t pixel) {
        count_work(tap_size);
        const int64_t other = item * reached + pixel;
        apply_tap(spatial, &input[(transposed ? center : other) * spatial.channels], &weights[tap * tap_size],
                  &sums[(transposed ? other : center) * spatial.filters]);
      });
      ++center;
    } while (next_index(index, centers));
  }
  return sums;
}

Spatial geometry_of(const Evaluation& call) {
  return spatial_of(call.node, call.input(0).shape(), call.input(1).shape());
}

void evaluate_conv(const Evaluation& call) {
  const Spatial spatial = geometry_of(call);
  const bool integers = sums_integers(call, is_transposed(call.node) ? 1 : 0);
  const auto read = integers ? read_centered : read_reals;
  const Doubles input = read(call.input(0), call.scratch);
  snap_rows(call, input, std::ssize(input) / spatial.batch);
  const Doubles sums = convolve(call, spatial, input, read(call.input(1), call.scratch));
  if (integers) {
    finish_integer_sums(call, sums, sums_shape(spatial));
    write_stored(from_pixels(sums, spatial, call.scratch), call.output(0));
  } else {
    add_bias(call, sums, sums_shape(spatial));
    write_reals(from_pixels(sums, spatial, call.scratch), call.output(0), call.scratch);
  }
}

// There is one zero point, or one for each index of the first axis.
Doubles read_shifted(const TensorRef& tensor, const TensorRef& zero_points, Scratch& scratch) {
  const Doubles values = read_stored(tensor, scratch);
  const Doubles zeros = read_stored(zero_points, scratch);
  if (zeros.empty()) return values;
  const size_t run = values.size() / zeros.size();
  for (size_t i = 0; i < values.size(); ++i) values[i] -= zeros[i / run];
  return values;
}

void evaluate_conv_integer(const Evaluation& call) {
  const Spatial spatial = geometry_of(call);
  const Doubles input = read_shifted(call.input(0), call.input(2), call.scratch);
  const Doubles weights = read_shifted(call.input(1), call.input(3), call.scratch);
  write_wrapped(from_pixels(convolve(call, spatial, input, weights), spatial, call.scratch), call.output(0));
}

double conv_flops(const Graph& graph, const Node& node) {
  const Spatial spatial = spatial_of(graph, node);
  const int64_t centers = spatial.product(is_transposed(node) ? &SpatialAxis::input : &SpatialAxis::output);
  return 2.0 * spatial.batch * centers * graph.type(node.inputs[1]).count();
}

void infer_deform_conv(const Inference& rule) {
  expect_reals(rule, {0});
  rule.require_same_dtype({0, 1, 2, 3, 4});
  const int64_t groups = rule.node.integer("offset_group");
  require(groups >= 1, "offset_group is {}", groups);
  const std::optional<Spatial> spatial = infer_geometry(rule);
  if (!spatial) return;
  require(spatial->channels == kUnknown || spatial->channels % groups == 0,
          "the {} channels can't be divided into {} offset groups", spatial->channels, groups);
  expect_shape(rule, 3, {spatial->filters});
  const int64_t taps = size_product(groups, spatial->product(&SpatialAxis::kernel));
  for (const size_t input : {2, 4}) {
    TensorType wanted = rule.outputs[0];
    wanted.shape[1] = size_product(taps, input == 2 ? spatial->rank : 1);
    if (rule.has(input) && !shapes_agree(rule.type(input), wanted)) {
      invalid("{} should have shape {}", rule.mention(input), wanted.shape);
    }
  }
}

// Adds `count` channels of the image at `point`, interpolated linearly with zeros outside, to `sample`.
void add_sample(const Spatial& spatial, const double* image, const double* point, double weight,
                int64_t count, double* sample, int axis = 0, int64_t pixel = 0) {
  if (axis == spatial.rank) {
    add_multiple(weight, image + pixel * spatial.channels, count, sample);
    return;
  }
  const int64_t size = spatial.axes[axis].input;
  if (!(point[axis] > -1 && point[axis] < static_cast<double>(size))) return;
  const auto below = static_cast<int64_t>(std::floor(point[axis]));
  for (int64_t i = std::max<int64_t>(below, 0); i < std::min(below + 2, size); ++i) {
    const double share = 1 - std::abs(point[axis] - static_cast<double>(i));
    add_sample(spatial, image, point, weight * share, count, sample, axis + 1, pixel * size + i);
  }
}

void evaluate_deform_conv(const Evaluation& call) {
  const Spatial spatial = geometry_of(call);
  Scratch& scratch = call.scratch;
  const Doubles input = to_pixels(read_reals(call.input(0), scratch), spatial, scratch);
  const Doubles weights = weights_by_tap(read_reals(call.input(1), scratch), spatial, false, scratch);
  const Doubles offsets = read_reals(call.input(2), scratch);
  const Doubles mask = read_reals(call.input(4), scratch);
  const Doubles sums = read_broadcast(call.input(3), sums_shape(spatial), 0, scratch);
  const Doubles sample = scratch.take<double>(spatial.channels);
  const Dims outputs = spatial.sizes(&SpatialAxis::output);
  const Dims kernel = spatial.sizes(&SpatialAxis::kernel);
  const int64_t pixels = element_count(outputs);
  const int64_t taps = element_count(kernel);
  const int64_t groups = call.node.integer("offset_group");
  const int64_t depth = spatial.channels / groups;
  Dims index(outputs.size());
  Dims tap_index(kernel.size());
  for (int64_t center = 0; !input.empty() && center < spatial.batch * pixels; ++center) {
    const int64_t item = center / pixels;
    const double* image = &input[item * (std::ssize(input) / spatial.batch)];
    for (int64_t tap = 0; tap < taps; ++tap, next_index(tap_index, kernel)) {
      count_work(std::ssize(weights) / taps + (spatial.channels << spatial.rank));
      std::fill(sample.begin(), sample.end(), 0);
      for (int64_t group = 0; group < groups; ++group) {
        const int64_t plane = (item * groups + group) * taps + tap;
        double point[kMaxRank] = {};
        for (int axis = 0; axis < spatial.rank; ++axis) {
          point[axis] = static_cast<double>(spatial.axes[axis].position(index[axis], tap_index[axis])) +
                        offsets[(plane * spatial.rank + axis) * pixels + center % pixels];
        }
        add_sample(spatial, image + group * depth, point,
                   mask.empty() ? 1 : mask[plane * pixels + center % pixels], depth, &sample[group * depth]);
      }
      apply_tap(spatial, sample.data(), &weights[tap * (std::ssize(weights) / taps)],
                &sums[center * spatial.filters]);
    }
    next_index(index, outputs);
  }
  write_reals(from_pixels(sums, spatial, scratch), call.output(0), scratch);
}

// That of the convolution which would have cut the image into these blocks.
Spatial blocks_of(const Node& node, std::span<const int64_t> image, std::span<const int64_t> block) {
  Dims input{1, 1};
  Dims weights{1, 1};
  for (const int64_t size : image) input.push_back(size);
  for (const int64_t size : block) weights.push_back(size);
  return spatial_of(node, input, weights);
}

void infer_col2im(const Inference& rule) {
  if (!is_float(rule.dtype(0))) unsupported("the input holds {}, not floats", rule.dtype(0));
  const Shape columns = shape_of_rank(rule, 0, 3);
  const int64_t rank = shape_of_rank(rule, 1, 1)[0];
  expect_shape(rule, 2, {rank});
  for (const size_t input : {1, 2}) expect_dtype(rule, input, {DType::kInt64});
  const std::optional<Ints> image = rule.integers(1);
  const std::optional<Ints> block = rule.integers(2);
  if (!image || !block) {
    if (rank > kMaxRank) throw_rank_exceeded();
    if (rank != kUnknown) rule.set_shape(0, Shape(rank + 2, kUnknown));
    return;
  }
  for (const int64_t size : *image) require(size >= 0, "image_shape holds {}", size);
  for (const int64_t size : *block) require(size >= 1, "block_shape holds {}", size);
  const Spatial blocks = blocks_of(rule.node, *image, *block);
  const int64_t taps = element_count(*block);
  const int64_t channels = columns[1] == kUnknown ? kUnknown : columns[1] / taps;
  expect_shape(rule, 0, {kUnknown, size_product(channels, taps), blocks.product(&SpatialAxis::output)});
  Shape shape{columns[0], channels};
  for (const int64_t size : *image) shape.push_back(size);
  rule.set_shape(0, std::move(shape));
}

void evaluate_col2im(const Evaluation& call) {
  const std::span<const int64_t> image = std::span(call.output(0).shape()).subspan(2);
  const Spatial blocks = blocks_of(call.node, image, {call.input(2).as<int64_t>(), image.size()});
  const Doubles columns = read_reals(call.input(0), call.scratch);
  const Doubles sums = filled_doubles(call.output(0).count(), 0, call.scratch);
  const Dims grid = blocks.sizes(&SpatialAxis::output);
  const int64_t count = element_count(grid);
  const int64_t taps = blocks.product(&SpatialAxis::kernel);
  const int64_t pixels = element_count(image);
  Dims index(grid.size());
  for (int64_t block = 0; block < count; ++block, next_index(index, grid)) {
    for_each_tap(blocks, index, [&](int64_t tap, int64_t pixel) {
      for (int64_t plane = 0; plane * pixels < std::ssize(sums); ++plane) {
        sums[plane * pixels + pixel] += columns[(plane * taps + tap) * count + block];
      }
    });
  }
  write_reals(sums, call.output(0), call.scratch);
}

constexpr OpDef kConvolutionOps[] = {
    {.op = Op::kConv,
     .summary =
         "As in ONNX, on float or quantised operands. `channels_last` is the layout of the input and the "
         "output. `quantize_input` (`symmetric` or `asymmetric`) first quantises each batch item to int8.",
     .inputs = {2, 3},
     .attributes =
         "auto_pad:string=NOTSET dilations:ints group:int=1 kernel_shape:ints pads:ints strides:ints "
         "channels_last:int quantize_input:string",
     .flags = kWidensSmallFloats,
     .infer = infer_conv,
     .evaluate = evaluate_conv,
     .flops = conv_flops},
    {.op = Op::kConvTranspose,
     .summary = "As in ONNX, with quantised operands, `channels_last` and `quantize_input` as in Conv.",
     .inputs = {2, 3},
     .attributes =
         "auto_pad:string=NOTSET dilations:ints group:int=1 kernel_shape:ints pads:ints strides:ints "
         "output_padding:ints output_shape:ints channels_last:int quantize_input:string",
     .flags = kWidensSmallFloats,
     .infer = infer_conv,
     .evaluate = evaluate_conv,
     .flops = conv_flops},
    {.op = Op::kConvInteger,
     .summary = "As in ONNX.",
     .inputs = {2, 4},
     .attributes =
         "auto_pad:string=NOTSET dilations:ints group:int=1 kernel_shape:ints pads:ints strides:ints",
     .infer = infer_conv_integer,
     .evaluate = evaluate_conv_integer,
     .flops = conv_flops},
    {.op = Op::kDeformConv,
     .summary = "As in ONNX.",
     .inputs = {3, 5},
     .attributes = "dilations:ints group:int=1 kernel_shape:ints offset_group:int=1 pads:ints strides:ints",
     .flags = kComputesInFloat,
     .infer = infer_deform_conv,
     .evaluate = evaluate_deform_conv,
     .flops = conv_flops},
    {.op = Op::kCol2Im,
     .summary = "As in ONNX, for floats.",
     .inputs = {3, 3},
     .attributes = "dilations:ints pads:ints strides:ints",
     .flags = kComputesInFloat,
     .shape_inputs = 0b110,
     .infer = infer_col2im,
     .evaluate = evaluate_col2im},
};

}  // namespace

std::span<const OpDef> convolution_ops() { return kConvolutionOps; }

}  // namespace marquet
