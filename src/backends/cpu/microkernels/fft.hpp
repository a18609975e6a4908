#pragma once

// Fast Fourier transforms of several signals at once, one in each lane of a vector of doubles.
//
// A batch of signals is stored element by element: the real parts of all its signals, then their imaginary
// parts.

#include <cstdint>

#include "backends/cpu/common/isa.hpp"

namespace marquet::cpu {

inline constexpr int kLargestRadix = 31;

// Complex numbers in tables are pairs of doubles.
struct FftPlan {
  int64_t length;
  const int32_t* radices;  // Their product is the length. Each is 2, 4, or odd and at most kLargestRadix.
  const double* roots;     // exp(-2 pi i k / length), for each k below the length.
};

struct FftKernels {
  Isa isa;
  int lanes;
  // Forwards, with no scaling. Overwrites both batches, and returns the one that holds the result.
  double* (*transform)(const FftPlan& plan, double* batch, double* spare);
  // Multiplies element i of every signal by factors[i], and perhaps takes the conjugates.
  void (*scale)(double* batch, const double* factors, int64_t count, bool conjugates);
};

const FftKernels& fft_kernels(Isa cap);

}  // namespace marquet::cpu
