#pragma once

// The pooling and blending kernels, for floats or halves.

#include "backends/cpu/microkernels/sampling.hpp"
#include "backends/cpu/microkernels/simd_elements.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE::sampling {

// Calls `body(Constant<vectors>{}, first, lanes)` for bands that cover `count` elements. A last whole vector
// overlaps the one before, which is faster than a part of one.
template <class T, class Body>
MARQUET_INLINE void for_each_band(int64_t count, Body body) {
  if (count < kLanesFor<T>) return body(Constant<1>{}, 0, Tail(count));
  int64_t first = 0;
  for (; first + 4 * kLanesFor<T> <= count; first += 4 * kLanesFor<T>) body(Constant<4>{}, first, Whole{});
  if (first + 2 * kLanesFor<T> <= count) {
    body(Constant<2>{}, first, Whole{});
    first += 2 * kLanesFor<T>;
  }
  for (; first < count; first += kLanesFor<T>) {
    body(Constant<1>{}, first + kLanesFor<T> <= count ? first : count - kLanesFor<T>, Whole{});
  }
}

// `x` unless it is smaller or NaN.
MARQUET_INLINE F32 larger_number(F32 x, F32 number) { return x > number ? x : number; }
#if defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)
MARQUET_INLINE F16 larger_number(F16 x, F16 number) { return vmaxnmq_f16(x, number); }
#endif

// kSide is the window's height and width, or 0 for any.
template <bool kMax, int kSide, class T>
__attribute__((noinline)) void pool_windows(const PoolRun<T>& given) {
  constexpr bool kAreFloats = __is_same(T, float);
  const PoolRun<T> run = given;
  // Only a power of two has an exact inverse, with which a whole mean stays whole.
  [[maybe_unused]] const bool divides = (__builtin_bit_cast(int32_t, run.divisor) & 0x7FFFFF) != 0;
  const VectorFor<T> share = Elements<T>::all(1 / run.divisor);
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    const T* window = run.x + pixel * run.window_stride;
    T* y = run.y.data + pixel * run.y.stride;
    for_each_band<T>(run.channels, [&](auto vectors, int64_t first, auto lanes) MARQUET_INLINE_LAMBDA {
      constexpr int kVectors = decltype(vectors)::value;
      VectorFor<T> totals[kVectors];
      unrolled<kVectors>([&](int v)
                             MARQUET_INLINE_LAMBDA { totals[v] = Elements<T>::all(kMax ? -kInfinity : 0); });
      const auto take = [&](int64_t row, int64_t column) MARQUET_INLINE_LAMBDA {
        const T* tap = window + first + row * run.tap_row_stride + column * run.tap_column_stride;
        unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
          const VectorFor<T> x = load(tap + v * kLanesFor<T>, lanes);
          // A sum of halves could overflow, so it is their shares that are added.
          totals[v] = kMax         ? larger_number(x, totals[v])
                      : kAreFloats ? totals[v] + x
                                   : fma(x, share, totals[v]);
        });
      };
      if constexpr (kSide > 0) {
        unrolled<kSide * kSide>([&](int i) MARQUET_INLINE_LAMBDA { take(i / kSide, i % kSide); });
      } else {
        for (int64_t row = 0; row < run.tap_rows; ++row) {
          for (int64_t column = 0; column < run.tap_columns; ++column) take(row, column);
        }
      }
      unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
        if constexpr (!kMax && kAreFloats) totals[v] = divides ? totals[v] / run.divisor : totals[v] * share;
        store(y + first + v * kLanesFor<T>, totals[v], lanes);
      });
    });
  }
}

template <bool kMax, class T>
void pool(const PoolRun<T>& run) {
  if (run.tap_rows == 2 && run.tap_columns == 2) return pool_windows<kMax, 2>(run);
  if (run.tap_rows == 3 && run.tap_columns == 3) return pool_windows<kMax, 3>(run);
  pool_windows<kMax, 0>(run);
}

// kTaps is 0 for any number.
template <int kTaps, class T>
__attribute__((noinline)) void blend_rows(const Blend<T>& given) {
  const Blend<T> job = given;
  const int64_t taps = kTaps > 0 ? kTaps : job.taps;
  for (int64_t row = 0; row < job.rows; ++row) {
    const int64_t* indices = job.indices + row * taps;
    const float* weights = job.weights + row * taps;
    T* y = job.y.data + row * job.y.stride;
    if constexpr (__is_same(T, float)) {
      if (job.columns == 1) {
        float sum = weights[0] * job.x.data[indices[0] * job.x.stride];
        for (int64_t t = 1; t < taps; ++t) sum += weights[t] * job.x.data[indices[t] * job.x.stride];
        *y = sum;
        continue;
      }
    }
    for_each_band<T>(job.columns, [&](auto vectors, int64_t first, auto lanes) MARQUET_INLINE_LAMBDA {
      constexpr int kVectors = decltype(vectors)::value;
      VectorFor<T> sums[kVectors] = {};
      _Pragma("GCC unroll 2") for (int64_t t = 0; t < taps; ++t) {
        const T* x = job.x.data + indices[t] * job.x.stride + first;
        const VectorFor<T> weight = Elements<T>::all(weights[t]);
        unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
          sums[v] = fma(weight, load(x + v * kLanesFor<T>, lanes), sums[v]);
        });
      }
      unrolled<kVectors>([&](int v)
                             MARQUET_INLINE_LAMBDA { store(y + first + v * kLanesFor<T>, sums[v], lanes); });
    });
  }
}

template <class T>
void blend(const Blend<T>& job) {
  job.taps == 2 ? blend_rows<2>(job) : blend_rows<0>(job);
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE::sampling
