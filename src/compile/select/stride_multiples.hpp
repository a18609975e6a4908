#pragma once

// The rules of graph/layout.hpp for operands whose strides must be multiples of given numbers. Rounding a
// stride up leaves a gap after the elements of the axes inside it. An axis of size 1 has its gap too.
// The functions on Sizes need a trace's scope.

#include <span>

#include "graph/sizes.hpp"

namespace marquet {

// An Operand's stride_multiples: none, or one per axis.
using Multiples = std::span<const int64_t>;

// The layout with the smallest gaps.
Sizes least_strides(const Sizes& shape, Order order, Multiples multiples);
Dims least_strides(std::span<const int64_t> shape, Order order, Multiples multiples);

// With multiples, even the free axes must nest in `order`, since the gaps would otherwise hold elements.
bool strides_fit(const Sizes& shape, const Sizes& strides, Order order, AxisMask free, Multiples multiples);

// Gives each axis of size 1 its least stride.
Sizes tidy_strides(const Sizes& shape, Sizes strides, Order order, Multiples multiples);
Dims tidy_strides(std::span<const int64_t> shape, Dims strides, Order order, Multiples multiples);

// The gaps of a layout that fits.
struct Gaps {
  AxisMask inner_axes = 0;  // Those inside the outermost axis that has a gap.
  bool any = false;
  Size reach = 0;  // Elements from the first to the end of the last gap, or else just past the last.
};
Gaps gaps_of(const Sizes& shape, const Sizes& strides, Order order, Multiples multiples);

}  // namespace marquet
