#pragma once

// The rules of graph/layout.hpp, written once for numbers and for symbolic sizes. `Number` is either, and
// `List` a list of them.

#include <optional>
#include <span>
#include <utility>

#include "graph/layout.hpp"

namespace marquet::stride_rules {

// The axes longer than 1, by falling stride.
template <class Number>
Dims axes_by_stride(std::span<const Number> shape, std::span<const Number> strides) {
  Dims axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    axes.push_back(axis);
    for (size_t i = axes.size() - 1; i > 0 && strides[axes[i - 1]] < strides[axes[i]]; --i) {
      std::swap(axes[i - 1], axes[i]);
    }
  }
  return axes;
}

template <class List, class Number>
List dense_strides(std::span<const Number> shape, Order order) {
  List strides(shape.size());
  Number stride = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    strides[order[place]] = stride;
    if (place > 0 && shape[order[place]] > 0) stride = stride * shape[order[place]];
  }
  return strides;
}

template <class Number>
Order order_of(std::span<const Number> shape, std::span<const Number> strides) {
  const Dims sorted = axes_by_stride(shape, strides);
  Dims axes;
  size_t next = 0;
  for (int64_t place = 0; place < std::ssize(shape); ++place) {
    axes.push_back(shape[place] == 1 ? place : sorted[next++]);
  }
  return Order(axes);
}

template <class Number>
bool strides_fit(std::span<const Number> shape, std::span<const Number> strides, Order order, AxisMask free) {
  Number packed = 1;
  bool fit = true;
  for (size_t place = shape.size(); place-- > 0;) {
    const int axis = order[place];
    if (shape[axis] == 0) return true;
    if (shape[axis] == 1 || !fit) continue;
    fit = (free >> axis & 1) != 0 ? strides[axis] > 0 : strides[axis] == packed;
    packed = strides[axis] * shape[axis];
  }
  return fit;
}

template <class List, class Number>
List tidy_strides(std::span<const Number> shape, List strides, Order order) {
  Number packed = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    const int axis = order[place];
    if (shape[axis] == 1) strides[axis] = packed;
    packed = strides[axis] * shape[axis];
  }
  return strides;
}

// For tensors that are not empty.
template <class List, class Number>
std::optional<List> reshaped_strides(std::span<const Number> from, std::span<const Number> strides,
                                     std::span<const Number> to) {
  // From the last axis on, each new axis is cut from a run of evenly spaced elements, which grows by taking
  // in old axes as long as they continue it.
  List result(to.size());
  size_t next = from.size();
  Number run = 1;
  Number step = 1;
  for (size_t axis = to.size(); axis-- > 0;) {
    while (run % to[axis] != 0) {
      --next;
      if (from[next] == 1) continue;
      if (run == 1) step = strides[next];
      if (strides[next] != step * run) return std::nullopt;
      run = run * from[next];
    }
    result[axis] = step;
    step = step * to[axis];
    run = run / to[axis];
  }
  return result;
}

}  // namespace marquet::stride_rules
