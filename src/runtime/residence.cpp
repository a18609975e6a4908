#include "runtime/residence.hpp"

#include <algorithm>
#include <numeric>

#include "compile/select/stride_multiples.hpp"
#include "ops/sizes.hpp"
#include "runtime/device_tensor.hpp"

namespace marquet {
namespace {

// Room on a device takes memory at once, so there is far less than in the host's address space.
Shape device_capacity_for(DType dtype, Shape shape, int axis) {
  constexpr int64_t kLeastEntries = 1024 + 16;
  constexpr int64_t kAmpleBytes = 2 << 20;
  const int64_t entries = std::exchange(shape[axis], 1);
  shape[axis] = std::max({std::min(kLeastEntries, kAmpleBytes / nominal_bytes(dtype, shape)),
                          checked_mul(entries, 2), int64_t{1}});
  return shape;
}

// None if they are row-major for this shape.
Shape unless_dense(const Shape& shape, const Dims& strides) {
  return strides_fit(shape, strides, {}, 0) ? Shape() : Shape(strides.begin(), strides.end());
}

// Those of any value in a buffer of this capacity.
Shape strides_in(const Shape& capacity, int axis) {
  if (element_count(std::span(capacity).first(axis)) == 1) return {};
  const Dims strides = dense_strides(capacity, {});
  return {strides.begin(), strides.end()};
}

Shape strides_for(const StateLayout& layout, const Shape& shape) {
  return unless_dense(shape, least_strides(shape, layout.order, layout.multiples));
}

// Enough for the last gaps of any shape, so that a plan holds for both of a state's buffers.
int64_t spare_bytes_for(const StateLayout& layout, DType dtype) {
  return layout.padding + std::reduce(layout.multiples.begin(), layout.multiples.end()) * dtype_size(dtype);
}

}  // namespace

Tensor Residence::allocate(DType dtype, const Shape& shape) {
  strides = strides_for(layout, shape);
  return allocate_in(kind, dtype, shape, strides, spare_bytes_for(layout, dtype));
}

Tensor Residence::allocate_room(DType dtype, const Shape& shape) {
  const Shape capacity = device_capacity_for(dtype, shape, axis);
  strides = strides_in(capacity, axis);
  return allocate_in(kind, dtype, capacity);
}

bool Residence::can_reuse(const TensorView& tensor, const Shape& shape) const {
  const DeviceStorage* storage = DeviceStorage::of(tensor);
  return storage != nullptr && tensor.shape() == shape && tensor.strides() == strides &&
         storage->spare_bytes(tensor) == spare_bytes_for(layout, tensor.dtype());
}

void request_on_device(const StateMove& move, int axis, const TensorType& next, const Compiler& compiler,
                       PlanRequest& request) {
  BufferClass& output = request.outputs[move.port];
  auto& [shape, input, elements] = request.inputs[output.follows];
  const DType dtype = next.dtype;
  const bool appends = axis != kNone;
  input.alignment = output.alignment = std::max(output.alignment, compiler.traits(move.kind).alignment);
  input.memory = output.memory = {
      .kind = move.kind, .sources = 0, .spare_bytes = appends ? kNone : spare_bytes_for(move.layout, dtype)};
  output.strides = appends ? strides_in(device_capacity_for(dtype, shape, axis), axis)
                           : strides_for(move.layout, next.shape);
  input.strides = strides_for(move.layout, shape);
  if (appends) input.strides = output.strides.empty() ? Shape() : unless_dense(shape, Dims(output.strides));
  output.shares = appends ? output.follows : kNone;
  output.is_state = true;
  output.has_room = appends;
}

}  // namespace marquet
