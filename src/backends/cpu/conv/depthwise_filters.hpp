#pragma once

// The integer weights of a depthwise convolution, less their zero points, packed for its kernels.

#include <vector>

#include "backends/cpu/matmul/integer_filters.hpp"
#include "backends/cpu/microkernels/integer_depthwise.hpp"

namespace marquet::cpu {

// Neighbouring channels that one form multiplies.
struct DepthwisePart {
  const DepthwiseForm* form;
  int64_t first;
  int64_t end;
  const uint8_t* weights;
  int64_t block_bytes;
};

// The byte form gets the blocks whose weights fit it, if there is one and the input `is_bytes`. With a weight
// zero point, that is usually most of them.
IntegerFilters pack_depthwise_filters(const IntegerDepthwiseKernels& kernels, bool is_bytes,
                                      const ConvShape& shape, const FilterSource& source);

std::vector<DepthwisePart> parts_of(const IntegerDepthwiseKernels& kernels, const ConvShape& shape,
                                    const IntegerFilters& filters);

}  // namespace marquet::cpu
