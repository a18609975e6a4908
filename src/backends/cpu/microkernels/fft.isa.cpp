// Stockham's form of the transform, which leaves its result in order.

#include "backends/cpu/microkernels/fft.hpp"

#include "backends/cpu/microkernels/simd.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

typedef double Doubles __attribute__((vector_size(sizeof(F32)), may_alias));

struct __attribute__((may_alias)) Complex {
  Doubles real;
  Doubles imaginary;
};

MARQUET_INLINE Complex operator+(Complex a, Complex b) {
  return {a.real + b.real, a.imaginary + b.imaginary};
}
MARQUET_INLINE Complex operator-(Complex a, Complex b) {
  return {a.real - b.real, a.imaginary - b.imaginary};
}
MARQUET_INLINE Complex operator*(Complex a, double b) { return {a.real * b, a.imaginary * b}; }
MARQUET_INLINE Complex times_i(Complex a) { return {-a.imaginary, a.real}; }
MARQUET_INLINE Complex times(Complex a, const double* b) {
  return {a.real * b[0] - a.imaginary * b[1], a.real * b[1] + a.imaginary * b[0]};
}

// Reads `radix` elements that lie `apart`, and gives each term of their transform to `put`. kRadix is 0 for
// any odd number. Those take the elements in pairs, since the roots of unity are each other's conjugates.
template <int kRadix, class Put>
MARQUET_INLINE void butterfly(const Complex* x, int64_t apart, int radix, const double* roots, Put put) {
  if constexpr (kRadix == 2) {
    put(0, x[0] + x[apart]);
    put(1, x[0] - x[apart]);
  } else if constexpr (kRadix == 4) {
    const Complex evens = x[0] + x[2 * apart];
    const Complex odds = x[apart] + x[3 * apart];
    const Complex across = x[0] - x[2 * apart];
    const Complex turned = times_i(x[apart] - x[3 * apart]);
    put(0, evens + odds);
    put(1, across - turned);
    put(2, evens - odds);
    put(3, across + turned);
  } else {
    Complex sums[(kRadix > 0 ? kRadix : kLargestRadix) / 2 + 1];
    Complex differences[(kRadix > 0 ? kRadix : kLargestRadix) / 2 + 1];
    Complex total = x[0];
    _Pragma("GCC unroll 2") for (int j = 1; j <= radix / 2; ++j) {
      sums[j] = x[j * apart] + x[(radix - j) * apart];
      differences[j] = x[j * apart] - x[(radix - j) * apart];
      total = total + sums[j];
    }
    put(0, total);
    _Pragma("GCC unroll 2") for (int k = 1; k <= radix / 2; ++k) {
      Complex even = x[0];
      Complex odd{};
      _Pragma("GCC unroll 2") for (int j = 1, turn = k; j <= radix / 2; ++j) {
        even = even + sums[j] * roots[2 * turn * apart];
        odd = odd + differences[j] * roots[2 * turn * apart + 1];
        turn += turn + k < radix ? k : k - radix;
      }
      put(k, even + times_i(odd));
      put(radix - k, even - times_i(odd));
    }
  }
}

// Splits each of `done` interleaved transforms into `radix` shorter ones.
template <int kRadix>
void pass(const FftPlan plan, int given, int64_t done, const Complex* __restrict from,
          Complex* __restrict to) {
  const int radix = kRadix > 0 ? kRadix : given;
  const int64_t apart = plan.length / radix;
  for (int64_t first = 0; first < apart; first += done) {
    for (int64_t i = 0; i < done; ++i) {
      butterfly<kRadix>(from + first + i, apart, radix, plan.roots,
                        [&](int k, Complex term) MARQUET_INLINE_LAMBDA {
                          to[first * radix + k * done + i] =
                              k == 0 || first == 0 ? term : times(term, plan.roots + 2 * first * k);
                        });
    }
  }
}

double* transform(const FftPlan& plan, double* batch, double* spare) {
  const int32_t* radix = plan.radices;
  for (int64_t done = 1; done < plan.length; done *= *radix++) {
    const auto run = *radix == 4   ? pass<4>
                     : *radix == 2 ? pass<2>
                     : *radix == 3 ? pass<3>
                     : *radix == 5 ? pass<5>
                                   : pass<0>;
    run(plan, *radix, done, reinterpret_cast<const Complex*>(batch), reinterpret_cast<Complex*>(spare));
    double* const result = spare;
    spare = batch;
    batch = result;
  }
  return batch;
}

void scale(double* batch, const double* factors, int64_t count, bool conjugates) {
  auto* elements = reinterpret_cast<Complex*>(batch);
  for (int64_t i = 0; i < count; ++i) {
    const Complex product = times(elements[i], factors + 2 * i);
    elements[i] = {product.real, conjugates ? -product.imaginary : product.imaginary};
  }
}

}  // namespace

MARQUET_KERNEL_TABLE(FftKernels) = {.isa = kIsa, .lanes = kLanes / 2, .transform = transform, .scale = scale};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
