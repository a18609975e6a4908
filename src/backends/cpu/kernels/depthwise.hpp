#pragma once

// Float depthwise convolution, with channels along the vectors.

#include <cstdint>

#include "backends/cpu/isa.hpp"
#include "backends/cpu/kernels/gemm.hpp"

namespace marquet::cpu {

// One row of output: clamp(convolution + bias). Padding takes no part, so it needs no memory.
struct DepthwiseRow {
  const float* const* rows;  // The input rows that the window covers, less those in the padding.
  int64_t row_count;
  int64_t pixel_stride;
  int64_t width;
  int64_t channels;
  // [vector of channels][tap][lane], from the first tap that `rows` has.
  const float* filters;
  int64_t taps;
  int64_t kernel_width;
  int64_t stride;
  int64_t dilation;
  int64_t pad_left;
  Rows<float> output;
  int64_t output_width;
  const float* bias;
  Bounds bounds;
};

struct DepthwiseKernels {
  void (*convolve_row)(const DepthwiseRow& row);
};

const DepthwiseKernels& depthwise_kernels(Isa cap);

}  // namespace marquet::cpu
