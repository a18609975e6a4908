#include "ops/geometry/spatial.hpp"

#include <algorithm>

namespace marquet {
namespace {

// Far beyond any real value, and small enough that sums of a few positions can't overflow.
constexpr int64_t kLargestExtent = int64_t{1} << 56;

int64_t bounded(int64_t extent) {
  if (extent > kLargestExtent || extent < -kLargestExtent) throw_size_overflow();
  return extent;
}

Dims list_of(const Node& node, std::string_view key, size_t length, int64_t otherwise, int64_t least) {
  const std::span<const int64_t> given = node.integers(key);
  if (given.empty()) return Dims(length, otherwise);
  require(given.size() == length, "{} has {} entries, but the input has {} spatial axes", key, given.size(),
          length);
  for (const int64_t value : given) require(bounded(value) >= least, "{} holds {}", key, value);
  return Dims(given);
}

enum class Padding : uint8_t { kExplicit, kValid, kSameUpper, kSameLower };

Padding padding_of(const Node& node) {
  const std::string_view mode = node.text("auto_pad");
  if (mode.empty() || mode == "NOTSET") return Padding::kExplicit;
  if (mode == "VALID") return Padding::kValid;
  if (mode == "SAME_UPPER") return Padding::kSameUpper;
  require(mode == "SAME_LOWER", "auto_pad is {}, not NOTSET, VALID, SAME_UPPER or SAME_LOWER", Quoted{mode});
  return Padding::kSameLower;
}

void resolve_forward(SpatialAxis& axis, Padding padding, bool ceil_mode) {
  if (padding == Padding::kSameUpper || padding == Padding::kSameLower) {
    axis.output = (axis.input + axis.stride - 1) / axis.stride;
    const int64_t total = std::max<int64_t>((axis.output - 1) * axis.stride + axis.reach() - axis.input, 0);
    axis.pad_before = padding == Padding::kSameUpper ? total / 2 : total - total / 2;
    axis.pad_after = total - axis.pad_before;
    return;
  }
  const int64_t padded = axis.input + axis.pad_before + axis.pad_after;
  const int64_t room = padded - axis.reach() + (ceil_mode ? axis.stride - 1 : 0) + axis.stride;
  require(room >= axis.stride || axis.input == 0,
          "the kernel spans {} elements, but the padded input has only {}", axis.reach(), padded);
  axis.output = std::max<int64_t>(room, 0) / axis.stride;
  // Rounding up never adds a window that starts past the input.
  if (ceil_mode && axis.output > 0 && axis.position(axis.output - 1, 0) >= axis.input) --axis.output;
}

// `wanted` is the size that output_shape asks for, or kUnknown.
void resolve_transposed(SpatialAxis& axis, Padding padding, int64_t extra, int64_t wanted) {
  const int64_t spread = bounded(checked_mul(axis.input, axis.stride));
  const int64_t full = spread - axis.stride + axis.reach() + extra;
  const bool same = padding == Padding::kSameUpper || padding == Padding::kSameLower;
  if (wanted == kUnknown && !same) {
    axis.output = full - axis.pad_before - axis.pad_after;
    require(axis.output > 0 || axis.input == 0, "the pads take all of the output's {} elements", full);
    axis.output = std::max<int64_t>(axis.output, 0);
    return;
  }
  axis.output = wanted == kUnknown ? spread : wanted;
  // An output larger than the kernel can reach is extended at its end.
  const int64_t total = std::max<int64_t>(full - axis.output, 0);
  axis.pad_before = padding == Padding::kSameUpper ? total / 2 : total - total / 2;
  axis.pad_after = full - axis.output - axis.pad_before;
}

void resolve_channels(Spatial& spatial, const Node& node, std::span<const int64_t> weights, bool transposed) {
  spatial.groups = node.op == Op::kCol2Im ? 1 : node.integer("group");
  require(spatial.groups >= 1, "group is {}", spatial.groups);
  require(weights[0] == kUnknown || weights[0] % spatial.groups == 0,
          "the weights (shape {}) can't be divided into {} groups", weights, spatial.groups);
  const int64_t all_groups = weights[1] == kUnknown ? kUnknown : checked_mul(weights[1], spatial.groups);
  spatial.filters = transposed ? all_groups : weights[0];
  if (spatial.channels == kUnknown) spatial.channels = transposed ? weights[0] : all_groups;
}

Dims kernel_of(const Node& node, std::span<const int64_t> weights, size_t rank) {
  Dims kernel = list_of(node, "kernel_shape", rank, kUnknown, 1);
  require(!weights.empty() || kernel[0] != kUnknown, "kernel_shape is missing");
  for (size_t axis = 0; axis + 2 < weights.size(); ++axis) {
    const int64_t size = weights[axis + 2];
    if (size == kUnknown) continue;
    require(size > 0, "the weights (shape {}) have an empty kernel", weights);
    require(kernel[axis] == kUnknown || kernel[axis] == size,
            "kernel_shape is {}, but the weights have shape {}", node.integers("kernel_shape"), weights);
    kernel[axis] = size;
  }
  return kernel;
}

}  // namespace

Dims Spatial::sizes(int64_t SpatialAxis::* field) const {
  Dims values;
  for (int axis = 0; axis < rank; ++axis) values.push_back(axes[axis].*field);
  return values;
}

Shape Spatial::output_shape() const {
  Shape shape{batch};
  for (int axis = 0; axis < rank; ++axis) shape.push_back(axes[axis].output);
  shape.insert(channels_last ? shape.end() : shape.begin() + 1, filters);
  return shape;
}

Spatial spatial_of(const Graph& graph, const Node& node) {
  const Shape& input = graph.type(node.inputs[0]).shape;
  if (node.inputs.size() == 1 || node.op == Op::kMaxUnpool) return spatial_of(node, input);
  const Shape& weights = graph.type(node.inputs[1]).shape;
  require(!weights.empty(), "the weights are a scalar");
  return spatial_of(node, input, weights);
}

Spatial spatial_of(const Node& node, std::span<const int64_t> input, std::span<const int64_t> weights) {
  require(input.size() >= 3, "the input (shape {}) needs a batch, channels and a spatial axis", input);
  if (input.size() > kMaxRank) throw_rank_exceeded();
  require(weights.empty() || weights.size() == input.size(),
          "the weights (shape {}) and the input (shape {}) differ in rank", weights, input);
  const bool transposed = node.op == Op::kConvTranspose || node.op == Op::kMaxUnpool;
  const size_t rank = input.size() - 2;
  Spatial spatial;
  spatial.rank = static_cast<int>(rank);
  spatial.channels_last = node.integer("channels_last") != 0;
  spatial.batch = input[0];
  spatial.channels = spatial.filters = spatial.channels_last ? input.back() : input[1];
  if (!weights.empty()) resolve_channels(spatial, node, weights, transposed);

  const Padding padding = padding_of(node);
  const bool ceil_mode = node.integer("ceil_mode") != 0;
  const Dims kernel = kernel_of(node, weights, rank);
  const Dims strides = list_of(node, "strides", rank, 1, 1);
  const Dims dilations = list_of(node, "dilations", rank, 1, 1);
  const Dims extra = list_of(node, "output_padding", rank, 0, 0);
  const std::span<const int64_t> pads = node.integers("pads");
  require(pads.empty() || pads.size() == 2 * rank, "pads has {} entries, not {}", pads.size(), 2 * rank);
  for (const int64_t pad : pads) require(bounded(pad) >= 0, "pads holds {}", pad);
  // Some exporters put the batch and the channels in output_shape too.
  std::span<const int64_t> wanted = node.integers("output_shape");
  if (wanted.size() == input.size()) wanted = wanted.subspan(spatial.channels_last ? 1 : 2, rank);
  require(wanted.empty() || wanted.size() == rank, "output_shape has {} entries, not {}", wanted.size(),
          rank);
  for (const int64_t size : wanted) require(bounded(size) >= 0, "output_shape holds {}", size);

  for (size_t i = 0; i < rank; ++i) {
    SpatialAxis& axis = spatial.axes[i];
    axis.input = bounded(input[i + (spatial.channels_last ? 1 : 2)]);
    axis.kernel = kernel[i];
    axis.stride = strides[i];
    axis.dilation = dilations[i];
    bounded(checked_mul(axis.kernel, axis.dilation));
    if (padding == Padding::kExplicit && !pads.empty()) {
      axis.pad_before = pads[i];
      axis.pad_after = pads[rank + i];
    }
    axis.output = wanted.empty() ? kUnknown : wanted[i];
    if (axis.input == kUnknown || axis.kernel == kUnknown) continue;
    if (transposed) {
      resolve_transposed(axis, padding, extra[i], axis.output);
    } else {
      resolve_forward(axis, padding, ceil_mode);
    }
    // What follows would make NaN scores of an image with no pixels. A batch with no images does no harm.
    require(axis.output > 0 || spatial.batch <= 0, "the input (shape {}) leaves no output on spatial axis {}",
            input, i);
  }
  return spatial;
}

}  // namespace marquet
