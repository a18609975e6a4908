#pragma once

// Products of a few rows with a cache of keys or values, which is read where it lies and only once.

#include "backends/cpu/microkernels/gemm.hpp"

namespace marquet::cpu {

// Its element (k, n) is at k * depth_stride + n * column_stride.
struct CachedMatrix {
  const void* data;
  bool float16;  // Or else float32.
  int64_t depth;
  int64_t columns;
  int64_t depth_stride;
  int64_t column_stride;
};

// c = a * b, or c += a * b. One of b's strides is 1.
struct ShortProduct {
  Rows<const float> a;
  int64_t rows;
  CachedMatrix b;
  Rows<float> c;
  bool accumulates;
};

struct Range {
  int64_t first = 0;
  int64_t end = 0;

  __attribute__((always_inline)) int64_t size() const { return end > first ? end - first : 0; }
};

struct AttentionKernels {
  void (*multiply)(const ShortProduct& product);
  // From rows of float16 that lie `stride` elements apart.
  void (*widen)(const void* from, int64_t stride, Rows<float> to, int64_t rows, int64_t columns);
  // What is left of the keys without those at either end whose mask is at most `floor`, or is false.
  Range (*trim_by_floats)(const float* mask, Range keys, float floor);
  Range (*trim_by_bools)(const uint8_t* mask, Range keys);
};

const AttentionKernels& attention_kernels(Isa cap);

}  // namespace marquet::cpu
