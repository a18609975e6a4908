#pragma once

// What the reference kernels of convolutions and pools share. They all work on batch x pixel x channel.

#include "ops/geometry/spatial.hpp"
#include "ops/reference/doubles.hpp"

namespace marquet {

// From the node's input layout, and to its output layout.
inline Doubles to_pixels(Doubles input, const Spatial& spatial, Scratch& scratch) {
  if (spatial.channels_last) return input;
  return permuted(input, {spatial.batch, spatial.channels, spatial.product(&SpatialAxis::input)}, {0, 2, 1},
                  scratch);
}
inline Doubles from_pixels(Doubles output, const Spatial& spatial, Scratch& scratch) {
  if (spatial.channels_last) return output;
  return permuted(output, {spatial.batch, spatial.product(&SpatialAxis::output), spatial.filters}, {0, 2, 1},
                  scratch);
}

// Calls visit(tap, pixel) for each tap of the output at `index` that falls on the input. Both are row-major
// offsets, in the kernel and in the input's spatial axes.
template <class Visit>
void for_each_tap(const Spatial& spatial, const Dims& index, const Visit& visit, int axis_number = 0,
                  int64_t tap = 0, int64_t pixel = 0) {
  if (axis_number == spatial.rank) {
    visit(tap, pixel);
    return;
  }
  const SpatialAxis& axis = spatial.axes[axis_number];
  const Interval taps = axis.taps_of(index[axis_number]);
  for (int64_t i = taps.begin; i < taps.end; ++i) {
    for_each_tap(spatial, index, visit, axis_number + 1, tap * axis.kernel + i,
                 pixel * axis.input + axis.position(index[axis_number], i));
  }
}

}  // namespace marquet
