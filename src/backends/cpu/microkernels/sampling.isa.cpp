#include "backends/cpu/microkernels/sampling.hpp"

#include "backends/cpu/microkernels/simd_functions.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

// Calls `body(Constant<vectors>{}, first, lanes)` for bands that cover `count` floats. A last whole vector
// overlaps the one before, which is faster than a part of one.
template <class Body>
MARQUET_INLINE void for_each_band(int64_t count, Body body) {
  if (count < kLanes) return body(Constant<1>{}, 0, Tail(count));
  int64_t first = 0;
  for (; first + 4 * kLanes <= count; first += 4 * kLanes) body(Constant<4>{}, first, Whole{});
  if (first + 2 * kLanes <= count) {
    body(Constant<2>{}, first, Whole{});
    first += 2 * kLanes;
  }
  for (; first < count; first += kLanes) {
    body(Constant<1>{}, first + kLanes <= count ? first : count - kLanes, Whole{});
  }
}

// kSide is the window's height and width, or 0 for any.
template <bool kMax, int kSide>
__attribute__((noinline)) void pool_windows(const PoolRun& given) {
  const PoolRun run = given;
  // Only a power of two has an exact inverse, with which a whole mean stays whole.
  const bool divides = (__builtin_bit_cast(int32_t, run.divisor) & 0x7FFFFF) != 0;
  const float share = 1 / run.divisor;
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    const float* window = run.x + pixel * run.window_stride;
    float* y = run.y.data + pixel * run.y.stride;
    for_each_band(run.channels, [&](auto vectors, int64_t first, auto lanes) MARQUET_INLINE_LAMBDA {
      constexpr int kVectors = decltype(vectors)::value;
      F32 totals[kVectors];
      unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { totals[v] = splat(kMax ? -kInfinity : 0); });
      const auto take = [&](int64_t row, int64_t column) MARQUET_INLINE_LAMBDA {
        const float* tap = window + first + row * run.tap_row_stride + column * run.tap_column_stride;
        unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
          const F32 x = load(tap + v * kLanes, lanes);
          totals[v] = kMax ? (x > totals[v] ? x : totals[v]) : totals[v] + x;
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
        if constexpr (!kMax) totals[v] = divides ? totals[v] / run.divisor : totals[v] * share;
        store(y + first + v * kLanes, totals[v], lanes);
      });
    });
  }
}

template <bool kMax>
void pool(const PoolRun& run) {
  if (run.tap_rows == 2 && run.tap_columns == 2) return pool_windows<kMax, 2>(run);
  if (run.tap_rows == 3 && run.tap_columns == 3) return pool_windows<kMax, 3>(run);
  pool_windows<kMax, 0>(run);
}

// kTaps is 0 for any number.
template <int kTaps>
__attribute__((noinline)) void blend_rows(const Blend& given) {
  const Blend job = given;
  const int64_t taps = kTaps > 0 ? kTaps : job.taps;
  for (int64_t row = 0; row < job.rows; ++row) {
    const int64_t* indices = job.indices + row * taps;
    const float* weights = job.weights + row * taps;
    float* y = job.y.data + row * job.y.stride;
    if (job.columns == 1) {
      float sum = weights[0] * job.x.data[indices[0] * job.x.stride];
      for (int64_t t = 1; t < taps; ++t) sum += weights[t] * job.x.data[indices[t] * job.x.stride];
      *y = sum;
      continue;
    }
    for_each_band(job.columns, [&](auto vectors, int64_t first, auto lanes) MARQUET_INLINE_LAMBDA {
      constexpr int kVectors = decltype(vectors)::value;
      F32 sums[kVectors] = {};
      _Pragma("GCC unroll 2") for (int64_t t = 0; t < taps; ++t) {
        const float* x = job.x.data + indices[t] * job.x.stride + first;
        const F32 weight = splat(weights[t]);
        unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
          sums[v] = fma(weight, load(x + v * kLanes, lanes), sums[v]);
        });
      }
      unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { store(y + first + v * kLanes, sums[v], lanes); });
    });
  }
}

void blend(const Blend& job) { job.taps == 2 ? blend_rows<2>(job) : blend_rows<0>(job); }

}  // namespace

MARQUET_KERNEL_TABLE(SamplingKernels) = {kIsa, kLanes, pool<true>, pool<false>, blend};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
