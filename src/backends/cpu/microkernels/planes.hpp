#pragma once

// Pools and resizes with vectors along a row, for images whose pixels are too small to fill one.

#include <cstdint>

#include "backends/cpu/microkernels/gemm.hpp"

namespace marquet::cpu {

enum class Pooling : uint8_t { kMax, kSum, kSumOfPowers };

// The first half of a pool. Each row of `y` takes in, or with `starts` becomes, the fold of `taps` rows of
// `x`.
struct RowFold {
  Pooling pooling;
  int64_t power;
  Rows<const float> x;  // The first tap of each row.
  int64_t taps;
  int64_t tap_stride;
  Rows<float> y;
  bool starts;
  int64_t rows;
  int64_t columns;
};

// The second half: folds windows along rows that hold their padding. Each has kLineSlack more floats. The
// rows may be overwritten, and so may one more before the first.
struct WindowFold {
  Pooling pooling;
  Rows<float> x;
  int64_t length;  // Of a row of x.
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  Rows<float> y;
  int64_t rows;
  int64_t columns;
  // Null, or what each result is divided by: its column's number times its row's.
  const float* column_divisors;
  const float* row_divisors;
  bool takes_square_root;
};

inline constexpr int64_t kLineSlack = 64;

enum class Sample : uint8_t { kFloat32, kUint8, kInt8 };

// Which elements of a line make each element of a resized one. The tables have whole vectors of outputs, and
// hold all the taps of one vector before those of the next.
struct LineFilter {
  int64_t outputs;
  int64_t taps;
  const int32_t* indices;
  const float* weights;  // Null for one tap that is copied bit for bit.
  // Null, or for each vector of outputs the start of a vector of the line that holds all its taps. That
  // vector ends inside the line, unless the line is shorter.
  const int32_t* starts;
  bool doubles;  // Whether it only picks each element twice.
};

// Each row of `y` is a weighted sum of `taps` rows of `x`, which is then filtered along its length.
struct RowResize {
  Sample sample;
  const void* x;
  int64_t x_stride;
  int64_t length;  // Of a row of x.
  const int64_t* indices;
  const float* weights;
  int64_t taps;
  LineFilter across;
  void* y;
  int64_t y_stride;
  int64_t rows;
  float* lines;  // Room for kResizedAtOnce lines, each with kLineSlack.
};

inline constexpr int64_t kResizedAtOnce = 4;

struct PlaneKernels {
  Isa isa;
  int lanes;
  void (*fold_rows)(const RowFold& fold);
  void (*fold_windows)(const WindowFold& fold);
  void (*resize_rows)(const RowResize& resize);
  // y = max(y, weight * x)
  void (*raise)(float weight, const float* x, int64_t count, float* y);
};

const PlaneKernels& planes_kernels(Isa cap);

}  // namespace marquet::cpu
