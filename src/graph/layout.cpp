#include "graph/layout.hpp"

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace marquet {
namespace {

// The axes longer than 1, by falling stride.
Dims axes_by_stride(std::span<const int64_t> shape, std::span<const int64_t> strides) {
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
  Dims strides(shape.size());
  int64_t stride = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    strides[order[place]] = stride;
    stride *= std::max<int64_t>(shape[order[place]], 1);
  }
  return strides;
}

Order order_of(std::span<const int64_t> shape, std::span<const int64_t> strides) {
  const Dims sorted = axes_by_stride(shape, strides);
  Dims axes;
  size_t next = 0;
  for (int64_t place = 0; place < std::ssize(shape); ++place) {
    axes.push_back(shape[place] == 1 ? place : sorted[next++]);
  }
  return Order(axes);
}

bool strides_fit(std::span<const int64_t> shape, std::span<const int64_t> strides, Order order,
                 AxisMask free) {
  int64_t packed = 1;
  bool fit = true;
  for (size_t place = shape.size(); place-- > 0;) {
    const int axis = order[place];
    if (shape[axis] == 0) return true;
    if (shape[axis] == 1) continue;
    fit &= (free >> axis & 1) != 0 ? strides[axis] > 0 : strides[axis] == packed;
    packed = strides[axis] * shape[axis];
  }
  return fit;
}

Dims tidy_strides(std::span<const int64_t> shape, Dims strides, Order order) {
  int64_t packed = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    const int axis = order[place];
    if (shape[axis] == 1) strides[axis] = packed;
    packed = strides[axis] * shape[axis];
  }
  return strides;
}

std::optional<Dims> reshaped_strides(std::span<const int64_t> from, std::span<const int64_t> strides,
                                     std::span<const int64_t> to) {
  if (element_count(from) == 0) return row_major_strides(to);
  // From the last axis on, each new axis is cut from a run of evenly spaced elements, which grows by taking
  // in old axes as long as they continue it.
  Dims result(to.size());
  size_t next = from.size();
  int64_t run = 1;
  int64_t step = 1;
  for (size_t axis = to.size(); axis-- > 0;) {
    while (run % to[axis] != 0) {
      --next;
      if (from[next] == 1) continue;
      if (run == 1) step = strides[next];
      if (strides[next] != step * run) return std::nullopt;
      run *= from[next];
    }
    result[axis] = step;
    step *= to[axis];
    run /= to[axis];
  }
  return result;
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
  for (const int64_t axis : axes_by_stride(shape, to_strides)) {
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
      std::memcpy(target, source, count * element_bytes);
    } else if (element_bytes == 1) {
      copy_row<1>(count, source, from_step, target, to_step);
    } else if (element_bytes == 2) {
      copy_row<2>(count, source, from_step, target, to_step);
    } else if (element_bytes == 4) {
      copy_row<4>(count, source, from_step, target, to_step);
    } else {
      copy_row<8>(count, source, from_step, target, to_step);
    }
  } while (next_index(index, sizes));
}

}  // namespace marquet
