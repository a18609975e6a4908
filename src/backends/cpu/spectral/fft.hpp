#pragma once

#include <vector>

#include "backends/cpu/microkernels/fft.hpp"
#include "ops/reference/fourier.hpp"

namespace marquet::cpu {

// The tables for transforms of one length. Bluestein's method makes a length with a large prime factor a
// convolution of a length without one.
class Fft {
 public:
  Fft(const FftKernels& kernels, int64_t length);

  int lanes() const { return kernels_.lanes; }
  // Of the aligned memory that transform() needs.
  int64_t work_doubles() const { return 4 * std::ssize(roots_) * lanes(); }
  // Of the batch that lies at the start of `work`. Returns where the result lies.
  const double* transform(double* work) const;

 private:
  double* transform_whole(double* batch, double* work) const;

  using Table = std::vector<ComplexNumber>;

  const FftKernels& kernels_;
  std::vector<int32_t> radices_;
  Table roots_;
  // Empty unless the length has a large factor.
  Table chirp_;
  Table filter_spectrum_;
};

}  // namespace marquet::cpu
