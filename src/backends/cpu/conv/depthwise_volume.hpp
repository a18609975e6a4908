#pragma once

#include "backends/cpu/conv/convolution.hpp"

namespace marquet::cpu {

// As plan_volume, for one filter to each channel. It reads the slices where they lie. Null for other
// problems.
ConvolverPtr plan_depthwise_volume(const ConvProblem& problem, const ConvAxis& depth);

}  // namespace marquet::cpu
