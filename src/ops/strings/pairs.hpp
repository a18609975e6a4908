#pragma once

#include "base/interruption.hpp"
#include "ops/strings/results.hpp"

namespace marquet {

// Calls `body(a, b)` with the strings of the first two inputs, broadcast to `shape`, in row-major order.
template <class Body>
void for_each_pair(const DynamicEvaluation& call, const Shape& shape, const Body& body) {
  const int64_t count = element_count(shape);
  if (count == 0) return;
  const Strings a = call.inputs[0].data<std::string_view>();
  const Strings b = call.inputs[1].data<std::string_view>();
  const auto is_flat = [&](Strings side) { return side.size() == 1 || std::ssize(side) == count; };
  const bool one_row = is_flat(a) && is_flat(b);
  const Dims rows = one_row ? Dims() : Dims(std::span(shape).first(shape.size() - 1));
  const Dims a_strides =
      one_row ? Dims{a.size() > 1} : broadcast_strides(call.inputs[0].shape(), shape.size());
  const Dims b_strides =
      one_row ? Dims{b.size() > 1} : broadcast_strides(call.inputs[1].shape(), shape.size());
  const int64_t length = one_row ? count : shape.back();
  const int64_t a_step = a_strides.back();
  const int64_t b_step = b_strides.back();
  Dims row(rows.size());
  do {
    count_work(16 * length);
    const std::string_view* left = a.data() + offset_of(row, a_strides);
    const std::string_view* right = b.data() + offset_of(row, b_strides);
    for (int64_t i = 0; i < length; ++i) body(left[i * a_step], right[i * b_step]);
  } while (next_index(row, rows));
}

}  // namespace marquet
