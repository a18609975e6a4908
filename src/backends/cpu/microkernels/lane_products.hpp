#pragma once

// Arm multiplies by any lane of a register, so one load of a row serves four steps of the depth.

#include "backends/cpu/microkernels/simd_float16.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

#if defined(__aarch64__)

inline constexpr bool kMultipliesByLane = true;

// Each row takes a register beside its sums, and GCC spills unless a few are left over.
template <int kVectors>
inline constexpr int kLaneRows = kVectors == kPanelVectors ? kTileRows - 1 : kTileRows;

template <int kVectors, class Weight>
MARQUET_INLINE void load_vectors(F32 (&vectors)[kVectors], const Weight* from) {
  if constexpr (kVectors == 4 && __is_same(Weight, float)) {
    const float32x4x4_t loaded = vld1q_f32_x4(from);
    unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { vectors[v] = loaded.val[v]; });
  } else if constexpr (kVectors % 2 == 0 && __is_same(Weight, Float16)) {
    unrolled<kVectors / 2>([&](int pair) MARQUET_INLINE_LAMBDA {
      const auto halves = load_as<float16x8_t>(from + 2 * pair * kLanes);
      vectors[2 * pair] = vcvt_f32_f16(vget_low_f16(halves));
      vectors[2 * pair + 1] = vcvt_high_f32_f16(halves);
    });
  } else {
    unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { vectors[v] = load(from + v * kLanes); });
  }
}

// sums += that lane of each of `a`, times the vectors at `b`, which then moves on by `stride`.
template <int kLane, int kRows, int kVectors, class Weight>
MARQUET_INLINE void add_lane_products(F32 (&sums)[kRows][kVectors], F32 (&a)[kRows], const Weight*& b,
                                      int64_t stride) {
  F32 row[kVectors];
  load_vectors(row, b);
  b += stride;
  // Hiding the pointer's history leaves that step to the load.
  if constexpr (kVectors == 4 && __is_same(Weight, float)) asm("" : "+r"(b));
  MARQUET_UNROLL
  for (int i = 0; i < kVectors * kRows; ++i) {
    asm volatile("fmla %0.4s, %1.4s, %2.s[%3]"
                 : "+w"(sums[i % kRows][i / kRows])
                 : "w"(row[i / kRows]), "w"(a[i % kRows]), "i"(kLane)
                 : "memory");
  }
}

#else

inline constexpr bool kMultipliesByLane = false;
template <int kVectors>
inline constexpr int kLaneRows = kTileRows;

template <int kLane>
void add_lane_products(auto& sums, auto& a, auto& b, int64_t stride) = delete;

#endif

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
