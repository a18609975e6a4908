#pragma once

// The discrete Fourier transform, in O(n log n) for every length.

#include <cstdint>
#include <span>

#include "base/scratch.hpp"

namespace marquet {

struct ComplexNumber {
  double real = 0;
  double imaginary = 0;

  ComplexNumber conjugate() const { return {real, -imaginary}; }
};

// On the unit circle, `part` out of `whole` turns clockwise.
ComplexNumber turned(int64_t part, int64_t whole);

// Radix 2 for powers of two. Bluestein's method makes any other length a convolution of such a size.
class Fourier {
 public:
  // The length is positive. The tables lie in `scratch`.
  Fourier(int64_t length, Scratch& scratch);

  // Fill these, call transform(), and read them.
  std::span<ComplexNumber> values() const { return work_.first(length_); }
  // Forwards, with no scaling.
  void transform() const;

 private:
  void transform_power_of_two(std::span<ComplexNumber> values) const;

  int64_t length_;
  std::span<ComplexNumber> work_;
  std::span<ComplexNumber> roots_;
  std::span<ComplexNumber> chirp_;  // Empty for a power of two.
  std::span<ComplexNumber> chirp_spectrum_;
};

}  // namespace marquet
