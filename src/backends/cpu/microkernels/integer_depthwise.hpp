#pragma once

// The inner kernels of integer depthwise convolutions. All are exact, modulo 2^32.

#include <cstdint>

#include "backends/cpu/microkernels/quantize.hpp"

namespace marquet::cpu {

// One row of an image, as a depthwise convolution reads it: for each vector of channels, `positions` words
// that pair the pixel at x = first + position * step with the one at x + gap.
struct PairedRow {
  Rows<const uint8_t> pixels;
  Storage storage;
  int32_t outside;  // What lies beyond the row's ends.
  int64_t width;
  int64_t channels;
  int64_t first;
  int64_t step;
  int64_t gap;
  int64_t positions;
  int32_t* words;
};

// sums(x) = initial + the sum over taps of taps[tap](x) * weights[tap], where each tap points into paired
// rows.
struct DepthwiseProduct {
  const int32_t* const* taps;
  int64_t tap_count;
  int64_t positions;
  int64_t pixels;
  int64_t vectors;
  const int16_t* weights;  // By vector, tap, lane and member of the pair.
  const int32_t* initial;
  Rows<int32_t> sums;
};

struct IntegerDepthwiseKernels {
  Isa isa;
  int lanes;
  void (*pair_row)(const PairedRow& row);
  void (*multiply_depthwise)(const DepthwiseProduct& product);
};

const IntegerDepthwiseKernels& integer_depthwise_kernels(Isa cap);

}  // namespace marquet::cpu
