#pragma once

#include "marquet/tensor.hpp"

namespace marquet {

// Whether their first elements lie at the same place.
bool start_together(const TensorView& a, const TensorView& b);

// Whether the ranges of memory that the two span have a byte in common.
bool may_overlap(const TensorView& a, const TensorView& b);

}  // namespace marquet
