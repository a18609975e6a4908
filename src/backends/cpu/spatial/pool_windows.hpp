#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "ops/geometry/spatial.hpp"

namespace marquet::cpu {

// How many elements the average of a window counts along one axis.
inline int64_t divisor_at(const SpatialAxis& axis, int64_t index, bool counts_padding) {
  if (!counts_padding) return axis.taps_of(index).size();
  return steps_inside(index * axis.stride, axis.dilation, axis.kernel,
                      axis.pad_before + axis.input + axis.pad_after)
      .size();
}

// Whether some window lies wholly in the padding.
inline bool has_empty_window(const SpatialAxis& axis) {
  for (int64_t index = 0; index < axis.output; ++index) {
    if (axis.taps_of(index).size() == 0) return true;
  }
  return false;
}

// The axes of a pool as depth, height and width. None if it has more, or a window is empty.
inline std::optional<std::array<SpatialAxis, 3>> pooled_volume(const Spatial& spatial) {
  const std::span<const SpatialAxis> given(spatial.axes.data(), spatial.rank);
  if (given.empty() || given.size() > 3 || std::ranges::any_of(given, has_empty_window)) return std::nullopt;
  std::array<SpatialAxis, 3> axes{};
  std::ranges::copy_backward(given, axes.end());
  return axes;
}

}  // namespace marquet::cpu
