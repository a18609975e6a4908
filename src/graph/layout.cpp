#include "graph/layout.hpp"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "base/copy_bytes.hpp"
#include "graph/stride_rules.hpp"

namespace marquet {
namespace {

template <int64_t kBytes>
void copy_row(int64_t count, const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, kBytes);
}

}  // namespace

Order Order::channels_last(int rank) {
  if (rank < 3) return {};
  Dims axes{0};
  for (int axis = 2; axis < rank; ++axis) axes.push_back(axis);
  axes.push_back(1);
  return Order(axes);
}

Dims dense_strides(std::span<const int64_t> shape, Order order) {
  return stride_rules::dense_strides<Dims>(shape, order);
}

Order order_of(std::span<const int64_t> shape, std::span<const int64_t> strides) {
  return stride_rules::order_of(shape, strides);
}

bool strides_fit(std::span<const int64_t> shape, std::span<const int64_t> strides, Order order,
                 AxisMask free) {
  return stride_rules::strides_fit(shape, strides, order, free);
}

Dims tidy_strides(std::span<const int64_t> shape, Dims strides, Order order) {
  return stride_rules::tidy_strides(shape, strides, order);
}

std::optional<Dims> reshaped_strides(std::span<const int64_t> from, std::span<const int64_t> strides,
                                     std::span<const int64_t> to) {
  if (element_count(from) == 0) return row_major_strides(to);
  return stride_rules::reshaped_strides<Dims>(from, strides, to);
}

int64_t extent_of(std::span<const int64_t> shape, std::span<const int64_t> strides) {
  int64_t last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return 0;
    last = checked_add(last, checked_mul(shape[axis] - 1, strides[axis]));
  }
  return last + 1;
}

void copy_strided(std::span<const int64_t> shape, int64_t element_bytes, const void* from,
                  std::span<const int64_t> from_strides, void* to, std::span<const int64_t> to_strides) {
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return;
  // Walks the destination in memory order, with axes merged where both sides run on.
  Dims sizes;
  Dims from_steps;
  Dims to_steps;
  for (const int64_t axis : stride_rules::axes_by_stride(shape, to_strides)) {
    const int64_t from_step = from_strides[axis] * element_bytes;
    const int64_t to_step = to_strides[axis] * element_bytes;
    if (!sizes.empty() && from_steps.back() == from_step * shape[axis] &&
        to_steps.back() == to_step * shape[axis]) {
      sizes.back() *= shape[axis];
      from_steps.back() = from_step;
      to_steps.back() = to_step;
    } else {
      sizes.push_back(shape[axis]);
      from_steps.push_back(from_step);
      to_steps.push_back(to_step);
    }
  }
  if (sizes.empty()) {
    std::memcpy(to, from, element_bytes);
    return;
  }
  const int64_t count = sizes.back();
  const int64_t from_step = from_steps.back();
  const int64_t to_step = to_steps.back();
  sizes.pop_back();
  Dims index(sizes.size());
  do {
    const std::byte* source = static_cast<const std::byte*>(from) + offset_of(index, from_steps);
    std::byte* target = static_cast<std::byte*>(to) + offset_of(index, to_steps);
    if (from_step == element_bytes && to_step == element_bytes) {
      copy_bytes(target, source, count * element_bytes);
    } else if (element_bytes == 1) {
      copy_row<1>(count, source, from_step, target, to_step);
    } else if (element_bytes == 2) {
      copy_row<2>(count, source, from_step, target, to_step);
    } else if (element_bytes == 4) {
      copy_row<4>(count, source, from_step, target, to_step);
    } else if (element_bytes == 8) {
      copy_row<8>(count, source, from_step, target, to_step);
    } else {
      copy_row<sizeof(std::string_view)>(count, source, from_step, target, to_step);
    }
  } while (next_index(index, sizes));
}

}  // namespace marquet
