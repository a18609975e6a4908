#pragma once

// How vector steps choose axis orders and describe their operands.

#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "backends/cpu/common/lowering.hpp"

namespace marquet::cpu {

constexpr AxisMask axis_bit(int axis) { return axis < 0 ? 0 : AxisMask{1} << axis; }
// Axes from `first` up to `end`.
constexpr AxisMask axis_range(int first, int end) { return axis_bit(end) - axis_bit(first); }

// The innermost axis that is longer than 1, or -1.
int innermost_axis(std::span<const int64_t> shape, Order order);

// The order with these axes moved inside the others, where they are row-major.
Order with_inside(Order order, int rank, AxisMask axes);
// The order of what is left when these axes are removed.
Order without_axes(Order order, int rank, AxisMask axes);

// The shape with these axes cut to one element.
Dims collapsed(std::span<const int64_t> shape, AxisMask axes);

// The axes of a result of this rank along which an operand that is broadcast to it has more than one element.
AxisMask varying_axes(std::span<const int64_t> shape, int rank);

// How an operand is broadcast to a result. It holds for a size class.
struct Broadcast {
  Broadcast(std::span<const int64_t> shape, int rank)
      : varies(varying_axes(shape, rank)), missing(rank - static_cast<int>(shape.size())) {}

  // On an axis of the result, from the operand's own strides.
  int64_t stride(const Dims& strides, int axis) const {
    return (varies & axis_bit(axis)) != 0 ? strides[axis - missing] : 0;
  }

  AxisMask varies;
  int missing;  // Leading axes.
};

// The one node that needs the value, whether or not it is open; or null. It serves to choose a layout.
const Node* only_reader(const Lowering& lowering, ValueId value);

// An operand that is contiguous along its innermost axis and free along the others.
Operand by_rows(const Lowering& lowering, ValueId value, Order order);

// Whether the two have one element type and quantisation, so that bytes can be moved from one to the other.
bool stores_alike(const Lowering& lowering, ValueId a, ValueId b);

// Completes the step, whose kernel is named "STEM_ISA", and adds it. Returns true, as a lowerer does then.
bool add_step(Lowering& lowering, Step step, std::string_view stem, Isa isa, std::unique_ptr<Kernel> kernel);
// The same for a step that can be resized, which gets its first kernel and scratch in that way too. Adds
// nothing and returns false if there is no kernel for these shapes.
bool add_step(Lowering& lowering, Step step, std::string_view stem, Isa isa, Resize resize);

// Makes kernels as K(setup, shapes). The setup is all that doesn't depend on sizes, and a large one is given
// as a shared_ptr. K may have scratch_bytes(), and a guard: static bool fits(setup, shapes).
template <class K, class Setup>
Resize resizing(Setup setup) {
  return [setup = std::move(setup)](const Shapes& shapes) -> SizedKernel {
    if constexpr (requires { K::fits(setup, shapes); }) {
      if (!K::fits(setup, shapes)) return {};
    }
    auto kernel = std::make_unique<K>(setup, shapes);
    int64_t scratch_bytes = 0;
    if constexpr (requires { kernel->scratch_bytes(); }) scratch_bytes = kernel->scratch_bytes();
    return {.kernel = std::move(kernel), .scratch_bytes = scratch_bytes};
  };
}

}  // namespace marquet::cpu
