#pragma once

#include <cstdint>
#include <vector>

#include "marquet/tensor.hpp"

namespace marquet::testing {

// A float32 tensor of these values.
Tensor floats(const Shape& shape, const std::vector<float>& values);
// Small whole numbers that follow from the seed, so that sums and products of them are exact.
Tensor whole_numbers(const Shape& shape, uint64_t seed);
std::vector<float> values_of(const TensorView& tensor);

}  // namespace marquet::testing
