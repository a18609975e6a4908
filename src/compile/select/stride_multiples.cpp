#include "compile/select/stride_multiples.hpp"

#include <algorithm>

namespace marquet {
namespace {

template <class Number>
Number rounded_up(Number stride, Multiples multiples, int axis) {
  if (multiples.empty() || multiples[axis] <= 1) return stride;
  return (stride + (multiples[axis] - 1)) / multiples[axis] * multiples[axis];
}

// Gives the least stride to each axis whose size `is_open` accepts.
template <class Number, class List, class Predicate>
List pack(std::span<const Number> shape, List strides, Order order, Multiples multiples, Predicate is_open) {
  Number packed = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    const int axis = order[place];
    if (is_open(shape[axis])) strides[axis] = rounded_up(packed, multiples, axis);
    packed = shape[axis] == 0 ? strides[axis] : strides[axis] * shape[axis];
  }
  return strides;
}

constexpr auto kAnySize = [](auto /*size*/) { return true; };
constexpr auto kSizeOne = [](auto size) { return size == 1; };

bool is_empty(const Sizes& shape) {
  return std::ranges::any_of(shape, [](Size size) { return size == 0; });
}

}  // namespace

Sizes least_strides(const Sizes& shape, Order order, Multiples multiples) {
  if (multiples.empty()) return dense_strides(shape, order);
  return pack<Size>(shape, Sizes(shape.size()), order, multiples, kAnySize);
}

Dims least_strides(std::span<const int64_t> shape, Order order, Multiples multiples) {
  return pack(shape, Dims(shape.size()), order, multiples, kAnySize);
}

bool strides_fit(const Sizes& shape, const Sizes& strides, Order order, AxisMask free, Multiples multiples) {
  if (multiples.empty()) return strides_fit(shape, strides, order, free);
  if (is_empty(shape)) return true;
  Size packed = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    const int axis = order[place];
    const Size least = rounded_up(packed, multiples, axis);
    const Size stride = shape[axis] == 1 ? least : strides[axis];
    const bool fits = (free >> axis & 1) != 0
                          ? least <= stride && rounded_up(stride, multiples, axis) == stride
                          : stride == least;
    if (!fits) return false;
    packed = stride * shape[axis];
  }
  return true;
}

Sizes tidy_strides(const Sizes& shape, Sizes strides, Order order, Multiples multiples) {
  if (multiples.empty()) return tidy_strides(shape, std::move(strides), order);
  return pack<Size>(shape, std::move(strides), order, multiples, kSizeOne);
}

Dims tidy_strides(std::span<const int64_t> shape, Dims strides, Order order, Multiples multiples) {
  if (multiples.empty()) return tidy_strides(shape, strides, order);
  return pack(shape, strides, order, multiples, kSizeOne);
}

Gaps gaps_of(const Sizes& shape, const Sizes& strides, Order order, Multiples multiples) {
  if (multiples.empty() || is_empty(shape)) return {.reach = extent_of(shape, strides)};
  Gaps gaps{.reach = 1};
  AxisMask inner_axes = 0;
  Size packed = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    const int axis = order[place];
    const Size least = rounded_up(packed, multiples, axis);
    if (least > packed) gaps = {.inner_axes = inner_axes, .any = true, .reach = least};
    const Size stride = shape[axis] == 1 ? least : strides[axis];
    gaps.reach = gaps.reach + (shape[axis] - 1) * stride;
    packed = stride * shape[axis];
    inner_axes |= 1U << axis;
  }
  return gaps;
}

}  // namespace marquet
