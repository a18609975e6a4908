#include "ops/reference/fourier.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace marquet {
namespace {

ComplexNumber operator*(ComplexNumber a, ComplexNumber b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

}  // namespace

ComplexNumber turned(int64_t part, int64_t whole) {
  const double angle = -2 * std::numbers::pi * static_cast<double>(part) / static_cast<double>(whole);
  return {std::cos(angle), std::sin(angle)};
}

Fourier::Fourier(int64_t length, Scratch& scratch) : length_(length) {
  checked_mul(length, 4 * sizeof(ComplexNumber));
  const auto count = static_cast<uint64_t>(length);
  const auto size = static_cast<int64_t>(std::has_single_bit(count) ? count : std::bit_ceil(2 * count));
  work_ = scratch.take<ComplexNumber>(size);
  roots_ = scratch.take<ComplexNumber>(size / 2);
  for (int64_t i = 0; i < size / 2; ++i) roots_[i] = turned(i, size);
  if (size == length) return;
  chirp_ = scratch.take<ComplexNumber>(length);
  chirp_spectrum_ = scratch.take<ComplexNumber>(size);
  std::fill(chirp_spectrum_.begin(), chirp_spectrum_.end(), ComplexNumber{});
  for (int64_t i = 0, square = 0; i < length; square = (square + 2 * i + 1) % (2 * length), ++i) {
    chirp_[i] = turned(square, 2 * length);
    // With the scaling of the convolution's inverse transform.
    chirp_spectrum_[i] = chirp_[i].conjugate() * ComplexNumber{1 / static_cast<double>(size), 0};
    chirp_spectrum_[(size - i) % size] = chirp_spectrum_[i];
  }
  transform_power_of_two(chirp_spectrum_);
}

void Fourier::transform() const {
  if (chirp_.empty()) {
    transform_power_of_two(work_);
    return;
  }
  for (int64_t i = 0; i < length_; ++i) work_[i] = work_[i] * chirp_[i];
  std::fill(work_.begin() + length_, work_.end(), ComplexNumber{});
  transform_power_of_two(work_);
  // The inverse transform is the forward one between two conjugations.
  for (size_t i = 0; i < work_.size(); ++i) work_[i] = (work_[i] * chirp_spectrum_[i]).conjugate();
  transform_power_of_two(work_);
  for (int64_t i = 0; i < length_; ++i) work_[i] = work_[i].conjugate() * chirp_[i];
}

void Fourier::transform_power_of_two(std::span<ComplexNumber> values) const {
  const size_t size = values.size();
  for (size_t i = 1, reversed = 0; i < size; ++i) {
    size_t bit = size / 2;
    for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
    reversed |= bit;
    if (i < reversed) std::swap(values[i], values[reversed]);
  }
  for (size_t half = 1, step = size / 2; half < size; half *= 2, step /= 2) {
    for (size_t start = 0; start < size; start += 2 * half) {
      for (size_t i = 0; i < half; ++i) {
        const ComplexNumber even = values[start + i];
        const ComplexNumber odd = values[start + half + i] * roots_[i * step];
        values[start + i] = {even.real + odd.real, even.imaginary + odd.imaginary};
        values[start + half + i] = {even.real - odd.real, even.imaginary - odd.imaginary};
      }
    }
  }
}

}  // namespace marquet
