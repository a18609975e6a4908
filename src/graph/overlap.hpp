#pragma once

#include "marquet/tensor.hpp"

namespace marquet {

// Whether the ranges of memory that the two span have a byte in common.
bool may_overlap(const TensorView& a, const TensorView& b);

}  // namespace marquet
