#include "backends/cpu/common/operands.hpp"

#include <bit>

namespace marquet::cpu {

int innermost_axis(std::span<const int64_t> shape, Order order) {
  for (size_t place = shape.size(); place-- > 0;) {
    if (shape[order[place]] > 1) return order[place];
  }
  return -1;
}

Order with_inside(Order order, int rank, AxisMask axes) {
  Dims places;
  for (int place = 0; place < rank; ++place) {
    if ((axes & axis_bit(order[place])) == 0) places.push_back(order[place]);
  }
  for (int axis = 0; axis < rank; ++axis) {
    if ((axes & axis_bit(axis)) != 0) places.push_back(axis);
  }
  return Order(places);
}

Order without_axes(Order order, int rank, AxisMask axes) {
  Dims places;
  for (int place = 0; place < rank; ++place) {
    const int axis = order[place];
    if ((axes & axis_bit(axis)) == 0) places.push_back(axis - std::popcount(axes & axis_range(0, axis)));
  }
  return Order(places);
}

Dims collapsed(std::span<const int64_t> shape, AxisMask axes) {
  Dims sizes(shape);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if ((axes & axis_bit(axis)) != 0) sizes[axis] = 1;
  }
  return sizes;
}

AxisMask varying_axes(std::span<const int64_t> shape, int rank) {
  AxisMask axes = 0;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1) axes |= axis_bit(rank - static_cast<int>(shape.size()) + axis);
  }
  return axes;
}

const Node* only_reader(const Lowering& lowering, ValueId value) {
  const std::span<const NodeId> readers = lowering.uses().consumers(value);
  return readers.size() == 1 && !lowering.uses().is_output(value) ? &lowering.node(readers[0]) : nullptr;
}

Operand by_rows(const Lowering& lowering, ValueId value, Order order) {
  return {value, order, ~axis_bit(innermost_axis(lowering.type(value).shape, order))};
}

bool stores_alike(const Lowering& lowering, ValueId a, ValueId b) {
  const TensorType& first = lowering.type(a);
  const TensorType& second = lowering.type(b);
  return first.dtype == second.dtype && first.is_tensor() && second.is_tensor() &&
         same_quantization(first, second) && (!first.quantization || first.quantization->scales.size() == 1);
}

bool add_step(Lowering& lowering, Step step, std::string_view stem, Isa isa, std::unique_ptr<Kernel> kernel) {
  step.kernel_name = kernel_name(stem, isa);
  step.kernel = std::move(kernel);
  lowering.add(std::move(step));
  return true;
}

bool add_step(Lowering& lowering, Step step, std::string_view stem, Isa isa, Resize resize) {
  SizedKernel first = resize(GraphShapes(lowering.graph()));
  if (first.kernel == nullptr) return false;
  step.scratch_bytes = first.scratch_bytes;
  step.resize = std::move(resize);
  return add_step(lowering, std::move(step), stem, isa, std::move(first.kernel));
}

}  // namespace marquet::cpu
