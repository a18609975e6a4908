// Pools, and MaxUnpool.

#include <cmath>
#include <limits>

#include "base/interruption.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/pixels.hpp"

namespace marquet {
namespace {

void infer_pool_shape(const Inference& rule) {
  const size_t rank = rule.node.integers("kernel_shape").size() + 2;
  require(rank > 2, "kernel_shape is missing");
  if (rank > kMaxRank) throw_rank_exceeded();
  const Spatial spatial = spatial_of(rule.node, shape_of_rank(rule, 0, static_cast<int>(rank)));
  spatial.product(&SpatialAxis::kernel);  // Throws if the taps can't be numbered.
  for (size_t output = 0; output < rule.outputs.size(); ++output)
    rule.set_shape(output, spatial.output_shape());
}

void infer_max_pool(const Inference& rule) {
  rule.set_dtype(1, DType::kInt64);
  if (!is_integer(rule.dtype(0)) || dtype_size(rule.dtype(0)) > 4) expect_reals(rule, {0});
  const int64_t order = rule.node.integer("storage_order");
  require(order == 0 || order == 1, "storage_order is {}", order);
  infer_pool_shape(rule);
}

void infer_float_pool(const Inference& rule) {
  expect_reals(rule, {0});
  require(rule.node.op != Op::kLpPool || rule.node.integer("p") >= 1, "p is {}", rule.node.integer("p"));
  infer_pool_shape(rule);
}

// Calls take(output, input), with offsets into batch x pixel x channel, for each element of each window.
template <class Take>
void for_each_pooled(const Spatial& spatial, const Take& take) {
  const Dims outputs = spatial.sizes(&SpatialAxis::output);
  const int64_t pixels = spatial.product(&SpatialAxis::input);
  if (pixels == 0) return;
  Dims index(outputs.size());
  for (int64_t item = 0, output = 0; item < spatial.batch; ++item) {
    do {
      for_each_tap(spatial, index, [&](int64_t /*tap*/, int64_t pixel) {
        count_work(spatial.channels);
        const int64_t input = (item * pixels + pixel) * spatial.channels;
        for (int64_t channel = 0; channel < spatial.channels; ++channel)
          take(output + channel, input + channel);
      });
      output += spatial.channels;
    } while (next_index(index, outputs));
  }
}

// From an offset into batch x pixel x channel to the index that MaxPool reports.
int64_t reported_index(const Spatial& spatial, int64_t offset, bool column_major) {
  const int64_t pixels = spatial.product(&SpatialAxis::input);
  const int64_t channel = offset % spatial.channels;
  const int64_t item = offset / spatial.channels / pixels;
  int64_t pixel = offset / spatial.channels % pixels;
  if (column_major) {
    int64_t rest = pixel;
    pixel = 0;
    for (int axis = spatial.rank; axis-- > 0; rest /= spatial.axes[axis].input) {
      pixel = pixel * spatial.axes[axis].input + rest % spatial.axes[axis].input;
    }
  }
  return spatial.channels_last ? (item * pixels + pixel) * spatial.channels + channel
                               : (item * spatial.channels + channel) * pixels + pixel;
}

void evaluate_max_pool(const Evaluation& call) {
  const Spatial spatial = spatial_of(call.node, call.input(0).shape());
  Scratch& scratch = call.scratch;
  const Doubles input = to_pixels(read_reals(call.input(0), scratch), spatial, scratch);
  const Doubles largest =
      filled_doubles(call.output(0).count(), -std::numeric_limits<double>::infinity(), scratch);
  const Doubles places = filled_doubles(call.output(0).count(), kNone, scratch);
  for_each_pooled(spatial, [&](int64_t to, int64_t from) {
    if (input[from] > largest[to] || places[to] == kNone) places[to] = static_cast<double>(from);
    largest[to] = std::max(largest[to], input[from]);
  });
  write_reals(from_pixels(largest, spatial, scratch), call.output(0), scratch);
  if (!call.output(1)) return;
  const bool column_major = call.node.integer("storage_order") != 0;
  int64_t* indices = call.output(1).as<int64_t>();
  for (const double place : from_pixels(places, spatial, scratch)) {
    *indices++ = place == kNone ? kNone : reported_index(spatial, static_cast<int64_t>(place), column_major);
  }
}

// What `ceil_mode` adds beyond the pads never counts.
double window_size(const Spatial& spatial, const Dims& index, bool with_pads) {
  double size = 1;
  for (int i = 0; i < spatial.rank; ++i) {
    const SpatialAxis& axis = spatial.axes[i];
    const int64_t padded = axis.pad_before + axis.input + axis.pad_after;
    const Interval taps = with_pads ? steps_inside(index[i] * axis.stride, axis.dilation, axis.kernel, padded)
                                    : axis.taps_of(index[i]);
    size *= static_cast<double>(taps.size());
  }
  return size;
}

// TFLite averages the stored integers, and rounds ties away from the stored zero.
bool averages_stored_integers(const Evaluation& call) {
  const Quantization* output = call.output(0).quantization();
  return output != nullptr && output->rounding == Quantization::Rounding::kTflite &&
         output->scales.size() == 1 && same_quantization(*call.input(0).type, *call.output(0).type);
}

void evaluate_average_pool(const Evaluation& call) {
  const Spatial spatial = spatial_of(call.node, call.input(0).shape());
  Scratch& scratch = call.scratch;
  const bool stored = averages_stored_integers(call);
  const double zero = stored ? call.output(0).quantization()->zero_points[0] : 0;
  const Doubles input =
      to_pixels((stored ? read_stored : read_reals)(call.input(0), scratch), spatial, scratch);
  const Doubles means = filled_doubles(call.output(0).count(), 0, scratch);
  for_each_pooled(spatial, [&](int64_t to, int64_t from) { means[to] += input[from] - zero; });
  const bool with_pads = call.node.integer("count_include_pad") != 0;
  const Dims outputs = spatial.sizes(&SpatialAxis::output);
  Dims index(outputs.size());
  for (size_t start = 0; start < means.size(); start += spatial.channels, next_index(index, outputs)) {
    const double size = std::max(window_size(spatial, index, with_pads), 1.0);
    for (double& mean : means.subspan(start, spatial.channels)) {
      mean = stored ? std::round(mean / size + zero) : mean / size;
    }
  }
  if (stored) {
    write_stored(from_pixels(means, spatial, scratch), call.output(0));
  } else {
    write_reals(from_pixels(means, spatial, scratch), call.output(0), scratch);
  }
}

void evaluate_lp_pool(const Evaluation& call) {
  const Spatial spatial = spatial_of(call.node, call.input(0).shape());
  Scratch& scratch = call.scratch;
  const auto p = static_cast<double>(call.node.integer("p"));
  const Doubles powers = to_pixels(read_reals(call.input(0), scratch), spatial, scratch);
  for (double& value : powers) value = std::pow(std::abs(value), p);
  const Doubles norms = filled_doubles(call.output(0).count(), 0, scratch);
  for_each_pooled(spatial, [&](int64_t to, int64_t from) { norms[to] += powers[from]; });
  for (double& norm : norms) norm = std::pow(norm, 1 / p);
  write_reals(from_pixels(norms, spatial, scratch), call.output(0), scratch);
}

double pool_flops(const Graph& graph, const Node& node) {
  return static_cast<double>(graph.type(node.outputs[0]).count()) *
         element_count(node.integers("kernel_shape"));
}

void infer_max_unpool(const Inference& rule) {
  expect_reals(rule, {0});
  expect_dtype(rule, 1, {DType::kInt64});
  if (!shapes_agree(rule.type(0), rule.type(1)))
    invalid("{} doesn't match {}", rule.mention(1), rule.mention(0));
  infer_pool_shape(rule);
  if (!rule.has(2)) return;
  const int rank = rule.outputs[0].rank();
  expect_shape(rule, 2, {rank});
  const std::optional<Ints> shape = rule.integers(2);
  for (const int64_t size : shape.value_or(Ints{})) require(size >= 0, "output_shape holds {}", size);
  rule.set_shape(0, shape.value_or(Shape(rank, kUnknown)));
}

void evaluate_max_unpool(const Evaluation& call) {
  const Doubles values = read_reals(call.input(0), call.scratch);
  const Doubles result = filled_doubles(call.output(0).count(), 0, call.scratch);
  const int64_t* indices = call.input(1).as<int64_t>();
  for (size_t i = 0; i < values.size(); ++i) {
    if (indices[i] < 0 || indices[i] >= std::ssize(result)) {
      fail(Fault::kInvalidInput, "index {} is outside the output (shape {})", indices[i],
           call.output(0).shape());
    }
    result[indices[i]] = values[i];
  }
  write_reals(result, call.output(0), call.scratch);
}

constexpr OpDef kPoolingOps[] = {
    {.op = Op::kMaxPool,
     .summary = "As in ONNX, with `channels_last`.",
     .outputs = {1, 2},
     .attributes =
         "auto_pad:string=NOTSET ceil_mode:int dilations:ints kernel_shape:ints pads:ints strides:ints "
         "storage_order:int channels_last:int",
     .flags = kComputesInFloat,
     .infer = infer_max_pool,
     .evaluate = evaluate_max_pool,
     .flops = pool_flops},
    {.op = Op::kAveragePool,
     .summary = "As in ONNX, with `channels_last`.",
     .attributes =
         "auto_pad:string=NOTSET ceil_mode:int dilations:ints kernel_shape:ints pads:ints strides:ints "
         "count_include_pad:int channels_last:int",
     .flags = kWidensSmallFloats,
     .infer = infer_float_pool,
     .evaluate = evaluate_average_pool,
     .flops = pool_flops},
    {.op = Op::kLpPool,
     .summary = "As in ONNX, with `channels_last`.",
     .attributes =
         "auto_pad:string=NOTSET ceil_mode:int dilations:ints kernel_shape:ints pads:ints strides:ints "
         "p:int=2 channels_last:int",
     .flags = kComputesInFloat,
     .infer = infer_float_pool,
     .evaluate = evaluate_lp_pool,
     .flops = pool_flops},
    {.op = Op::kMaxUnpool,
     .summary = "As in ONNX, with `channels_last`. Indices count the output's elements, also with "
                "`output_shape`, so that it undoes a MaxPool of that shape.",
     .inputs = {2, 3},
     .attributes = "kernel_shape:ints pads:ints strides:ints channels_last:int",
     .flags = kComputesInFloat,
     .shape_inputs = 0b100,
     .infer = infer_max_unpool,
     .evaluate = evaluate_max_unpool},
};

}  // namespace

std::span<const OpDef> pooling_ops() { return kPoolingOps; }

}  // namespace marquet
