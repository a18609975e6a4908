#pragma once

// How vector steps choose axis orders and describe their operands.

#include <memory>
#include <span>
#include <string_view>

#include "backends/cpu/common/lowering.hpp"
#include "backends/cpu/common/patterns.hpp"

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

// An operand that is contiguous along its innermost axis and free along the others.
Operand by_rows(const Lowering& lowering, ValueId value, Order order);

// Whether the two have one element type and quantisation, so that bytes can be moved from one to the other.
bool stores_alike(const Lowering& lowering, ValueId a, ValueId b);

// Completes the step, whose kernel is named "STEM_ISA", and adds it. Returns true, as a lowerer does then.
bool add_step(Lowering& lowering, Step step, std::string_view stem, Isa isa, std::unique_ptr<Kernel> kernel);

}  // namespace marquet::cpu
