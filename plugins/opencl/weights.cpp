// The weights of products: their types, their panels, and the tables of quantised ones.

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>

#include "window.hpp"

namespace opencl {
namespace {

// Panels hold signed bytes, so unsigned weights and their zero points are lowered by this.
int byte_shift(Value weights) { return weights->dtype == kUint8 ? 128 : 0; }

// The panels' shape: batches, panels, taps, depth and columns.
Sizes packed_shape(Value weights, const Window& window, const WeightAxes& axes) {
  Sizes shape;
  shape.reserve(NEST_AXES);
  for (const int axis : axes.batches) shape.push_back(weights->shape[axis]);
  shape.insert(shape.end(), {axes.groups, divide_up(window.columns, PANEL_COLUMNS)});
  for (const int axis : axes.taps) shape.push_back(weights->shape[axis]);
  shape.insert(shape.end(), {window.depth, PANEL_COLUMNS});
  return shape;
}

Sizes dense_strides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

struct Packer {
  void operator()(Launch& launch, const Strides& given) {
    const auto stride = [&](int axis) { return axis < 0 ? 0 : given[kA][axis]; };
    std::array<Sizes, kSlots> strides{Sizes(), {}, Sizes(shape.size()), {}, dense_strides(shape)};
    Sizes& from = strides[kA];
    for (const int axis : axes.batches) from.push_back(stride(axis));
    from.push_back(stride(axes.grouped) *
                   (axes.grouped == axes.column ? parameters.columns : shape.end()[-2]));
    strides[kC][from.size()] = PANEL_COLUMNS;
    from.push_back(stride(axes.column) * PANEL_COLUMNS);
    for (const int axis : axes.taps) from.push_back(stride(axis));
    from.insert(from.end(), {stride(axes.depth), stride(axes.column) * lanes});
    strides[kC].back() = strides[kY].back() = lanes;
    Sizes vectors = shape;
    vectors.back() /= lanes;
    parameters.column_stride = static_cast<int>(stride(axes.column));
    parameters.nest = make_nest(vectors, strides);
    launch.configure(parameters, parameters.nest.count);
  }

  Packing parameters;
  WeightAxes axes;
  Sizes shape;
  int lanes;
};

// The host keeps the result for all plans.
Place pack_constant(const Step& step, kit::Value weights, Packer& packer, int64_t bytes) {
  const Target& target = step.target;
  const WeightAxes& axes = packer.axes;
  const std::string tag =
      formatted("panels {} {} {} {}", axes.depth, axes.column, axes.groups, axes.taps.size());
  const auto fill = [&](kit::Address panels) {
    const std::unique_ptr<Launch> launch = target.launch("pack");
    packer(*launch, {dense_strides(weights.shape()).data()});
    const int64_t given_bytes = weights.count() * weights->element_bytes;
    Owned<cl_mem> given;
    if (given_bytes > 0)
      given = target.device.make_buffer(CL_MEM_COPY_HOST_PTR, given_bytes, weights->constant);
    Places places;
    places[kA].buffer = given.get();
    places[kY] = written_place(panels);
    target.uploads.run_now(*launch, places);
  };
  return place_of(step.lowering.packed_buffer({.constants = {weights}, .tag = tag}, bytes, fill));
}

// In units of the sums. TFLite takes a quantised bias to be in them, whatever its scale says.
int integer_bias(Value bias, int64_t channel, double unit, bool tflite) {
  if (const marquet_quantization* scaling = bias->quantization) {
    const double own_unit = scaling->scales[channel % scaling->count];
    if (tflite || std::abs(own_unit / unit - 1) < 1e-6) unit = own_unit;
  }
  const double sum = std::nearbyint(real_element(bias, channel) / unit);
  need(std::abs(sum) <= INT_MAX, "the bias passes 32 bits");
  return static_cast<int>(sum);
}

}  // namespace

bool has_half_weights(const Step& step) {
  const Value weights = step.nodes[0]->inputs[1];
  return step.target.half_weights && is_float32(weights) && weights->constant != nullptr;
}

int64_t pack_weights(Step& step, Launch& launch, const Window& window, const WeightAxes& axes) {
  const Value weights = step.nodes[0]->inputs[1];
  Packer packer{{}, axes, packed_shape(weights, window, axes), step.target.lanes()};
  Packing& parameters = packer.parameters;
  parameters.columns = window.columns;
  const bool is_byte = !is_float32(weights);
  const bool is_half = has_half_weights(step);
  parameters.from = {weights->dtype, is_byte ? 1.0F : 0, byte_shift(weights), 0};
  parameters.to = {is_byte ? kInt8 : is_half ? kFloat16 : kFloat32, parameters.from.scale, 0, 0};
  const int64_t count = std::max<int64_t>(count_of(packer.shape), 1);
  const int64_t bytes = count * (is_half ? 2 : weights->element_bytes);
  need(axes.batches.size() + 3 <= NEST_AXES, "weights with more than 7 axes are not supported");
  need(count <= INT_MAX / 2 && bytes <= step.target.device.traits().largest_buffer,
       "the packed weights are too large for the device");
  if (weights->constant != nullptr) {
    launch.packed_weights = pack_constant(step, weights, packer, bytes);
  } else {
    std::unique_ptr<Launch> packing = step.target.launch("pack");
    packing->on_bind = packer;
    Step first(step.target, step.lowering, step.nodes[0]);
    first.values[kA] = weights;
    step.values[kB] = first.values[kY] = host->temporary(step.lowering, parameters.to.dtype, 1, &count);
    first.add("pack", std::move(packing));
  }
  return dense_strides(packer.shape)[axes.batches.size()];
}

void check_product_types(Node node) {
  need(text_of(node, "quantize_input").empty(), "dynamic range quantisation is not supported");
  const Value weights = node->inputs[1];
  const Value bias = input_of(node, 2);
  const char* mixed = "the input and the weights must be both float32 or both quantised";
  if (node->inputs[0]->quantization == nullptr) {
    need(is_float32(node->inputs[0]) && is_float32(weights), "{}", mixed);
    real_format_of(node->outputs[0]);
    if (bias != nullptr) real_format_of(bias);
    return;
  }
  format_of(node->inputs[0]);
  real_format_of(node->outputs[0]);
  need(weights->quantization != nullptr, "{}", mixed);
  need((weights->dtype == kInt8 || weights->dtype == kUint8) && weights->quantization->block_size == 0,
       "quantised weights must be int8 or uint8, and not in blocks");
  need(bias == nullptr || bias->constant != nullptr, "a quantised product's bias must be constant");
}

std::vector<int32_t> requantization_table(Step& step, Window& window, int64_t channels, int weights_axis) {
  const Node node = step.nodes[0];
  const Value bias = input_of(node, 2);
  const Value weights = node->inputs[1];
  const marquet_quantization& scaling = *weights->quantization;
  const int64_t axis = scaling.axis < 0 ? scaling.axis + weights->rank : scaling.axis;
  need(scaling.count == 1 || (axis == weights_axis && scaling.count == channels),
       "the weights' scales must be per output channel");
  need(bias == nullptr ||
           (count_of(shape_of(bias)) == channels && (channels == 1 || shape_of(bias).back() == channels)),
       "the bias must be per output channel");
  constexpr int64_t kMostTerms = INT_MAX / (255 * 255);
  need(int64_t{window.depth} * window.window[1] * window.window[2] * window.window[3] <= kMostTerms,
       "the sums may pass 32 bits");
  const Format from = format_of(node->inputs[0]);
  const Format to = format_of(node->outputs[0]);
  const int least = to.dtype == kInt8 ? INT8_MIN : 0;
  window.low = step.clamp != nullptr ? step.clamp->low : least;
  window.high = step.clamp != nullptr ? step.clamp->high : least + UINT8_MAX;

  // Kernels read whole vectors of it.
  window.table_width = static_cast<int>(channels) + PANEL_COLUMNS;
  std::vector<int32_t> table(int64_t{kTableRows} * window.table_width);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto entry = [&](int64_t row) -> int32_t& { return table[row * window.table_width + channel]; };
    const float scale = scaling.scales[channel % scaling.count];
    const double unit = double{from.scale} * scale;
    entry(kWeightZeroPoints) = scaling.zero_points[channel % scaling.count] - byte_shift(weights);
    if (to.scale == 0) {
      entry(kScales) = std::bit_cast<int32_t>(static_cast<float>(unit));
      if (bias != nullptr)
        entry(kBiases) = std::bit_cast<int32_t>(static_cast<float>(real_element(bias, channel)));
      continue;
    }
    entry(kScales) = std::bit_cast<int32_t>(from.scale * scale / to.scale);
    if (bias != nullptr) entry(kBiases) = integer_bias(bias, channel, unit, to.ties_away != 0);
    int shift = 0;
    int64_t multiplier = std::llround(std::frexp(unit / to.scale, &shift) * 0x1p31);
    if (multiplier > INT_MAX) {
      multiplier /= 2;
      ++shift;
    }
    need(shift <= 30, "the output's scale is too small");
    entry(kMultipliers) = shift < -31 ? 0 : static_cast<int>(multiplier);
    entry(kShifts) = std::max(shift, -31);
  }
  return table;
}

}  // namespace opencl
