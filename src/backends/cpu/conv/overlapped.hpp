#pragma once

// A transposed convolution of floats as a matrix product, which gives each input pixel's patch, and the sum
// of those patches. Its vectors run over taps as well as filters.

#include "backends/cpu/conv/convolution.hpp"

namespace marquet::cpu {

// Too many for plan_transposed, which plans and runs each by itself.
inline bool has_many_phases(const ConvShape& shape) {
  constexpr int64_t kMostPhases = 256;
  return shape.y.stride * shape.x.stride > kMostPhases;
}

// Whether it is better than plan_transposed, in one or two dimensions. It holds for any size of image.
bool prefers_overlapping(const ConvProblem& problem);

// The problem is as for plan_transposed. With a depth, images are as for plan_volume.
ConvolverPtr plan_overlapped(const ConvProblem& problem, const ConvAxis& depth = {});

}  // namespace marquet::cpu
