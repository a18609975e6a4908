#pragma once

// What the register-tiled kernels share.

#include "backends/cpu/microkernels/gemm.hpp"
#include "backends/cpu/microkernels/simd.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

// kTileRows rows of this many sums, one row of b and one element of a all fit in registers.
inline constexpr int kPanelVectors = (kRegisters - 1) / (kTileRows + 1);
inline constexpr int kPanel = kPanelVectors * kLanes;
// A tile of one vector waits for its loads. Where panels have only two, a last vector therefore joins the
// panel before it, in tiles of fewer rows.
inline constexpr int kWidestVectors = kPanelVectors == 2 ? 3 : kPanelVectors;
template <int kVectors>
inline constexpr int kRowsFor = kVectors > kPanelVectors ? 4 : kTileRows;
inline constexpr int kLineBytes = 64;
inline constexpr int kLineFloats = kLineBytes / sizeof(float);
template <int kVectors>
inline constexpr int kLinesOf = (kVectors * kLanes + kLineFloats - 1) / kLineFloats;

MARQUET_INLINE int64_t at_most(int64_t value, int64_t most) { return value < most ? value : most; }

template <int kValue>
struct Constant {
  static constexpr int value = kValue;
};

// Calls `body(Constant<count>{})`, for a count from 1 to kMost.
template <int kMost, class Body>
MARQUET_INLINE void with_constant(int64_t count, Body body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, body);
  }
  body(Constant<kMost>{});
}

// Covers rows with tiles of two neighbouring heights, since a last tile of few rows would have too few sums
// to hide the latency of a multiply-add.
template <int kMostRows = kTileRows>
struct TileRuns {
  MARQUET_INLINE explicit TileRuns(int64_t rows) : tiles((rows + kMostRows - 1) / kMostRows) {
    while (rows <= tiles * (height - 1)) --height;
    tall = rows - tiles * (height - 1);
  }

  // Calls `body(Constant<height>{}, first_row, count)` for each run of tiles.
  template <class Body>
  MARQUET_INLINE void for_each(Body body) const {
    int64_t count = tall;
    int64_t row = 0;
    for (int64_t rows = height;; row = tall * rows--, count = tiles - tall) {
      with_constant<kMostRows>(rows,
                               [&](auto constant) MARQUET_INLINE_LAMBDA { body(constant, row, count); });
      if (row != 0 || tall == tiles) return;
    }
  }

  int64_t tiles;
  int64_t height = kMostRows;
  int64_t tall;  // How many have that height; the others have a row less.
};

// sum += a * b. Given the choice of three forms on x86, GCC moves sums between registers until some spill.
MARQUET_INLINE void accumulate(F32& sum, F32 a, F32 b) {
#if defined(__FMA__) && !defined(MARQUET_EMULATE_ISA)
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum = fma(a, b, sum);
#endif
}

// The same with one factor for all lanes. On Arm, GCC would start the loads of later steps until sums spill.
struct FloatAccumulator {
  static MARQUET_INLINE void add(F32& sum, float a, F32 b) {
#if defined(__aarch64__)
    asm volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(b), "w"(a) : "memory");
#else
    accumulate(sum, splat(a), b);
#endif
  }
};

// sums += a(0..kRows) times the vectors at b(0..kVectors).
template <class Accumulator = FloatAccumulator, int kRows, int kVectors, class Element, class Place>
MARQUET_INLINE void add_outer_product(F32 (&sums)[kRows][kVectors], Element a, Place b) {
  F32 row[kVectors];
  MARQUET_UNROLL
  for (int v = 0; v < kVectors; ++v) row[v] = load(b(v));
  MARQUET_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const float element = a(r);
    MARQUET_UNROLL
    for (int v = 0; v < kVectors; ++v) Accumulator::add(sums[r][v], element, row[v]);
  }
}

// Calls `body(i)` for each i below kCount, unrolled.
template <int kCount, class Body>
MARQUET_INLINE void unrolled(Body body) {
  MARQUET_UNROLL
  for (int i = 0; i < kCount; ++i) body(i);
}

// Clamps `at(i)` for each i below kCount. Each bound costs as much as a multiply-add, so an open one is
// skipped.
template <int kCount, class At>
MARQUET_INLINE void clamp_each(const Bounds& bounds, At at) {
  if (bounds.has_low) {
    const F32 low = splat(bounds.low);
    unrolled<kCount>([&](int i) MARQUET_INLINE_LAMBDA { at(i) = max(low, at(i)); });
  }
  if (bounds.has_high) {
    const F32 high = splat(bounds.high);
    unrolled<kCount>([&](int i) MARQUET_INLINE_LAMBDA { at(i) = min(high, at(i)); });
  }
}

MARQUET_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
