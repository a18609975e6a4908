#include "backends/cpu/spectral/fft.hpp"

#include <algorithm>

#include "base/scratch.hpp"

namespace marquet::cpu {
namespace {

// False if the length has a prime factor above `largest`.
bool factorise(int64_t length, int largest, std::vector<int32_t>& radices) {
  radices.clear();
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int32_t factor = 2; factor <= largest; ++factor) {
    for (; length % factor == 0; length /= factor) radices.push_back(factor);
  }
  return length == 1;
}

const double* parts_of(const std::vector<ComplexNumber>& table) {
  return reinterpret_cast<const double*>(table.data());
}

}  // namespace

Fft::Fft(const FftKernels& kernels, int64_t length) : kernels_(kernels) {
  int64_t size = length;
  if (!factorise(length, kLargestRadix, radices_)) {
    for (size = 2 * length - 1; !factorise(size, 5, radices_);) ++size;
  }
  roots_.reserve(size);
  for (int64_t i = 0; i < size; ++i)
    roots_.push_back(2 * i <= size ? turned(i, size) : roots_[size - i].conjugate());
  if (size == length) return;

  // An inverse transform is a forward one between two conjugations. So transform() convolves the conjugates
  // of the signal and of Bluestein's filter, which is the chirp itself, and ends with the convolution that it
  // needs.
  const std::shared_ptr<void> memory = allocate_aligned(work_doubles() * int64_t{sizeof(double)});
  auto* work = static_cast<double*>(memory.get());
  std::fill_n(work, work_doubles(), 0.0);
  for (int64_t i = 0, square = 0; i < length; square = (square + 2 * i + 1) % (2 * length), ++i) {
    chirp_.push_back(turned(square, 2 * length));
    for (const int64_t place : {i, (size - i) % size}) {
      work[2 * place * lanes()] = chirp_[i].real;
      work[(2 * place + 1) * lanes()] = chirp_[i].imaginary;
    }
  }
  const double* spectrum = transform_whole(work, work);
  const auto count = static_cast<double>(size);
  for (int64_t i = 0; i < size; ++i)
    filter_spectrum_.push_back({spectrum[2 * i * lanes()] / count, spectrum[(2 * i + 1) * lanes()] / count});
}

double* Fft::transform_whole(double* batch, double* work) const {
  const FftPlan plan{.length = std::ssize(roots_), .radices = radices_.data(), .roots = parts_of(roots_)};
  return kernels_.transform(plan, batch, batch == work ? work + work_doubles() / 2 : work);
}

const double* Fft::transform(double* work) const {
  if (chirp_.empty()) return transform_whole(work, work);
  const int64_t length = std::ssize(chirp_);
  kernels_.scale(work, parts_of(chirp_), length, true);
  std::fill(work + 2 * length * lanes(), work + work_doubles() / 2, 0.0);
  double* batch = transform_whole(work, work);
  kernels_.scale(batch, parts_of(filter_spectrum_), std::ssize(roots_), true);
  batch = transform_whole(batch, work);
  kernels_.scale(batch, parts_of(chirp_), length, false);
  return batch;
}

}  // namespace marquet::cpu
