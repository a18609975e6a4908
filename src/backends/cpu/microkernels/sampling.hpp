#pragma once

// Kernels that make each row of pixels from a few rows of an image, whose channels are contiguous.

#include <cstdint>

#include "backends/cpu/microkernels/gemm.hpp"

namespace marquet::cpu {

// A run of output pixels whose windows have the same size and lie evenly spaced. Strides count elements.
template <class T>
struct PoolRun {
  const T* x;  // The first window's first tap.
  int64_t window_stride;
  int64_t tap_rows;
  int64_t tap_row_stride;
  int64_t tap_columns;
  int64_t tap_column_stride;
  Rows<T> y;
  int64_t pixels;
  int64_t channels;
  float divisor;  // Of an average's sum.
};

// Row i of y is the sum of weights[i * taps + t] times row indices[i * taps + t] of x.
template <class T>
struct Blend {
  Rows<const T> x;
  Rows<T> y;
  const int64_t* indices;
  const float* weights;
  int64_t taps;
  int64_t rows;
  int64_t columns;
};

struct SamplingKernels {
  Isa isa;
  int lanes;
  void (*pool_max)(const PoolRun<float>& run);
  void (*pool_average)(const PoolRun<float>& run);
  void (*blend)(const Blend<float>& blend);
};

const SamplingKernels& sampling_kernels(Isa cap);

}  // namespace marquet::cpu
