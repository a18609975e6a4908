#pragma once

// How a tensor's axes lie in memory. Shapes and axis numbers are always the graph's; strides count elements.

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>

#include "base/dims.hpp"

namespace marquet {

// The axes from outermost to innermost in memory. The default is row-major, at any rank.
class Order {
 public:
  Order() = default;
  Order(std::initializer_list<int64_t> axes) : Order(std::span(axes.begin(), axes.size())) {}
  explicit Order(std::span<const int64_t> axes) {
    for (size_t place = 0; place < axes.size(); ++place) {
      moved_ |= (static_cast<uint64_t>(axes[place]) ^ place) << (4 * place);
    }
  }
  // Axis 1 innermost: N, spatial axes, C.
  static Order channels_last(int rank);

  // The axis at this place in memory.
  int operator[](size_t place) const { return static_cast<int>(((moved_ >> (4 * place)) & 15) ^ place); }
  bool row_major() const { return moved_ == 0; }
  uint64_t code() const { return moved_; }
  bool operator==(const Order&) const = default;

 private:
  uint64_t moved_ = 0;  // Four bits per place: its axis, exclusive-or the place.
};

// One bit per axis.
using AxisMask = uint32_t;
inline constexpr AxisMask kAllAxes = ~AxisMask{0};

Dims dense_strides(std::span<const int64_t> shape, Order order);

// The order in which strides fall. Axes of size 1 stay at their own place.
Order order_of(std::span<const int64_t> shape, std::span<const int64_t> strides);

// Whether each axis outside `free` has the stride that packs it against the next one in `order`, or 1 when
// it is the innermost. Axes of size 1 don't count.
bool strides_fit(std::span<const int64_t> shape, std::span<const int64_t> strides, Order order,
                 AxisMask free);

// Gives each axis of size 1, whose stride means nothing, the one that packs it in `order`.
Dims tidy_strides(std::span<const int64_t> shape, Dims strides, Order order);

// The strides under which the same memory is a tensor of shape `to`, if there are any.
std::optional<Dims> reshaped_strides(std::span<const int64_t> from, std::span<const int64_t> strides,
                                     std::span<const int64_t> to);

// Elements from the first to just past the last, for strides that are not negative.
int64_t extent_of(std::span<const int64_t> shape, std::span<const int64_t> strides);

// Copies between two layouts of one shape. Strides may be zero or negative, and addresses misaligned.
void copy_strided(std::span<const int64_t> shape, int64_t element_bytes, const void* from,
                  std::span<const int64_t> from_strides, void* to, std::span<const int64_t> to_strides);

}  // namespace marquet
