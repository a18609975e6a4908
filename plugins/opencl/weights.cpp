// The weights of products: their types and their panels.

#include <algorithm>
#include <climits>

#include "window.hpp"

namespace opencl {
namespace {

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

// Packs a constant now. The host keeps the result for all plans.
Place pack_constant(const Step& step, Value weights, Packer& packer, int64_t bytes) {
  const WeightAxes& axes = packer.axes;
  const std::string tag =
      message("panels {} {} {} {}", axes.depth, axes.column, axes.groups, axes.taps.size());
  const auto fill = [&](kit::Address panels) {
    const std::unique_ptr<Launch> launch = step.target.launch("pack");
    const Sizes shape = weights.shape();
    packer(*launch, {dense_strides(shape).data()});
    const int64_t given_bytes = count_of(shape) * weights->element_bytes;
    Owned<cl_mem> given;
    if (given_bytes > 0)
      given = step.target.device.make_buffer(CL_MEM_COPY_HOST_PTR, given_bytes, weights->constant);
    Places places;
    places[kA].buffer = given.get();
    places[kY] = written_place(panels);
    step.target.uploads.run_now(*launch, places);
  };
  return place_of(step.lowering.packed_buffer({.constants = {weights}, .tag = tag}, bytes, fill));
}

bool is_float(Value value) { return value->dtype == kFloat32 || value->dtype == kFloat16; }

}  // namespace

int packed_dtype(const Step& step) {
  const Value weights = step.nodes[0]->inputs[1];
  if (!is_float(weights)) return kInt8;
  return step.target.half_weights && weights->constant != nullptr ? int{kFloat16} : weights->dtype;
}

int64_t pack_weights(Step& step, Launch& launch, Window& window, const WeightAxes& axes) {
  const Value weights = step.nodes[0]->inputs[1];
  if (has_codes(step.nodes[0])) {
    launch.packed_weights = pack_codes(step, weights, axes.depth);
    window.panel_stride = window.codes.panel_words;
    return 0;
  }
  Packer packer{{}, axes, packed_shape(weights, window, axes), step.target.lanes()};
  Packing& parameters = packer.parameters;
  parameters.columns = window.columns;
  parameters.from = {weights->dtype, is_float(weights) ? 0 : 1.0F, byte_shift(weights), 0};
  parameters.to = {packed_dtype(step), parameters.from.scale, 0, 0};
  const int64_t count = std::max<int64_t>(count_of(packer.shape), 1);
  const int64_t bytes = count * (parameters.to.dtype == kFloat16 ? 2 : weights->element_bytes);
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
    step.values[kB] = first.values[kY] = step.lowering.temporary(parameters.to.dtype, {&count, 1});
    first.add("pack", std::move(packing));
  }
  const Sizes strides = dense_strides(packer.shape);
  window.panel_stride = static_cast<int>(strides[axes.batches.size() + 1]);
  return strides[axes.batches.size()];
}

void check_product_types(Node node) {
  need(node.text("quantize_input").empty(), "dynamic range quantisation is not supported");
  const Value weights = node->inputs[1];
  if (takes_zero_points(node)) {
    const Value zero_points = node.input(3);
    need(zero_points == nullptr || zero_points->constant != nullptr,
         "the weights' zero points must be constant");
    need(node->inputs[0]->quantization == nullptr && weights->quantization == nullptr,
         "the factors must be plain bytes");
    return;
  }
  const Value bias = node.input(2);
  const char* mixed = "the input and the weights must be both floats or both quantised";
  real_format_of(node->inputs[0]);
  real_format_of(node->outputs[0]);
  if (!multiplies_bytes(node)) {
    if (node.is("MatMul") && has_codes(node)) {
      codes_of(weights, node.integer("transpose_b") != 0 ? 1 : 0);
    } else {
      need(is_float(weights), "{}", mixed);
    }
    if (bias != nullptr) real_format_of(bias);
    return;
  }
  need(weights->quantization != nullptr, "{}", mixed);
  need((weights->dtype == kInt8 || weights->dtype == kUint8) && weights->quantization->block_size == 0,
       "quantised weights must be int8 or uint8, and not in blocks");
  need(bias == nullptr || bias->constant != nullptr, "a quantised product's bias must be constant");
}

}  // namespace opencl
