#pragma once

// Float depthwise convolution, with channels along the vectors. A group of a few channels is the sum of as
// many depthwise convolutions: in turn t, lane i reads lane i ^ t.

#include <cstdint>

#include "backends/cpu/common/isa.hpp"
#include "backends/cpu/microkernels/gemm.hpp"

namespace marquet::cpu {

// One row of output: clamp(convolution + bias). Padding takes no part, so it needs no memory.
template <class T>
struct DepthwiseRow {
  const T* const* rows;  // The input rows that the window covers, less those in the padding.
  int64_t row_count;
  int64_t pixel_stride;
  int64_t width;
  int64_t channels;
  int64_t group;  // A power of two, up to the lanes. Above 1, the window is 3 wide and its stride 1 or 2.
  // [vector of channels][row][turn][tap of the row][lane], from the first row that `rows` has.
  const T* filters;
  int64_t taps;  // Times the group.
  int64_t kernel_width;
  int64_t stride;
  int64_t dilation;
  int64_t pad_left;
  Rows<T> output;
  int64_t output_width;
  const float* bias;
  Bounds bounds;
};

struct DepthwiseKernels {
  void (*convolve_row)(const DepthwiseRow<float>& row);
};

const DepthwiseKernels& depthwise_kernels(Isa cap);

}  // namespace marquet::cpu
