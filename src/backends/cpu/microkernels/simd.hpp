#pragma once

// The vector layer, for *.isa.cpp files alone. Each is compiled once per instruction set, and keeps all its
// code in namespace marquet::cpu::MARQUET_ISA_NAMESPACE. It must not leave a function from outside that
// namespace out of line (a test looks), nor run code when the library loads.
//
// F32 and I32 are the compiler's own vector types, so + - * / & | << >> comparisons, `a < b ? x : y`, `v[i]`
// and scalar operands all work, and an F32 can be passed to an intrinsic. Every set also gives:
//
//   kLanes, kRegisters            floats in a vector; vector registers in the machine
//   Tail(n)                       the first n lanes, 0 <= n <= kLanes
//   load(p, tail)                 reads only those lanes, at any alignment, and the rest are zero
//   store(p, v, tail)             writes only those lanes
//   splat(x), fma(a, b, c), sqrt(v)
//   min(a, b), max(a, b)          a NaN in `b` comes through; one in `a` may not
//   round(v), floor(v), to_int(v) round and to_int go to the nearest, ties to even

#include <cstdint>

#include "backends/cpu/common/isa.hpp"

#define MARQUET_INLINE inline __attribute__((always_inline))
#define MARQUET_INLINE_LAMBDA __attribute__((always_inline))
// Before a loop with a constant count whose index picks registers.
#define MARQUET_UNROLL _Pragma("GCC unroll 64")
// Defines a family's table for the generated dispatch function: see ../CMakeLists.txt.
#define MARQUET_KERNEL_TABLE(Table) extern constinit const Table k##Table

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

// A value of any type, at any alignment.
template <class T>
MARQUET_INLINE T load_as(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof(value));
  return value;
}
template <class T>
MARQUET_INLINE void store_as(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof(value));
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE

#if defined(__AVX512F__)
#include "backends/cpu/microkernels/simd_avx512.hpp"
#elif defined(__AVX2__)
#include "backends/cpu/microkernels/simd_avx2.hpp"
#elif defined(__aarch64__)
#include "backends/cpu/microkernels/simd_neon.hpp"
#else
#include "backends/cpu/microkernels/simd_baseline.hpp"
#endif

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

inline constexpr Isa kIsa = MARQUET_ISA;
inline constexpr float kInfinity = __builtin_inff();

using I32 = int32_t __attribute__((vector_size(sizeof(F32))));
// Clang ignores a lower alignment in a `using` declaration.
typedef float UnalignedF32 __attribute__((vector_size(sizeof(F32)), aligned(1)));

MARQUET_INLINE F32 load(const float* from) { return *reinterpret_cast<const UnalignedF32*>(from); }
MARQUET_INLINE void store(float* to, F32 value) { *reinterpret_cast<UnalignedF32*>(to) = value; }

// Stands in for a Tail where all lanes are wanted, so that one generic body serves both.
struct Whole {};
MARQUET_INLINE F32 load(const float* from, Whole) { return load(from); }
MARQUET_INLINE void store(float* to, F32 value, Whole) { store(to, value); }

// Calls `body(offset, lanes)` for each vector of `count` elements; `lanes` is a Whole or, last, a Tail.
template <class Body>
MARQUET_INLINE void for_each_vector(int64_t count, Body body) {
  int64_t offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) body(offset, Whole{});
  if (offset < count) body(offset, Tail(count - offset));
}

MARQUET_INLINE I32 as_int(F32 value) { return __builtin_bit_cast(I32, value); }
MARQUET_INLINE F32 as_float(I32 bits) { return __builtin_bit_cast(F32, bits); }
MARQUET_INLINE F32 to_float(I32 value) { return __builtin_convertvector(value, F32); }

MARQUET_INLINE F32 abs(F32 value) { return as_float(as_int(value) & INT32_MAX); }
MARQUET_INLINE F32 clamp(F32 value, F32 low, F32 high) { return min(high, max(low, value)); }
MARQUET_INLINE F32 clamp(F32 value, float low, float high) { return clamp(value, splat(low), splat(high)); }

template <int... kIndex>
struct LaneList {};
template <int kCount, int... kIndex>
constexpr auto list_lanes() {
  if constexpr (kCount == 0) {
    return LaneList<kIndex...>{};
  } else {
    return list_lanes<kCount - 1, kCount - 1, kIndex...>();
  }
}

// Lane i of the result is lane `kSource(i)` of `a` followed by `b`.
template <auto kSource, int... kIndex>
MARQUET_INLINE F32 shuffle(F32 a, F32 b, LaneList<kIndex...>) {
  return __builtin_shufflevector(a, b, kSource(kIndex)...);
}
template <auto kSource>
MARQUET_INLINE F32 shuffle(F32 a, F32 b) {
  return shuffle<kSource>(a, b, list_lanes<kLanes>());
}

constexpr int lane_zipped_low(int lane) { return lane / 2 + lane % 2 * kLanes; }
constexpr int lane_zipped_high(int lane) { return lane_zipped_low(lane) + kLanes / 2; }
constexpr int lane_even(int lane) { return 2 * lane; }
constexpr int lane_odd(int lane) { return 2 * lane + 1; }
template <int kDistance>
constexpr int lane_across(int lane) {
  return lane ^ kDistance;
}

// The halves of a0 b0 a1 b1 ..., and the inverse.
MARQUET_INLINE F32 zip_low(F32 a, F32 b) { return shuffle<lane_zipped_low>(a, b); }
MARQUET_INLINE F32 zip_high(F32 a, F32 b) { return shuffle<lane_zipped_high>(a, b); }
MARQUET_INLINE F32 even_lanes(F32 a, F32 b) { return shuffle<lane_even>(a, b); }
MARQUET_INLINE F32 odd_lanes(F32 a, F32 b) { return shuffle<lane_odd>(a, b); }

// 0, 1, 2, ...
template <int... kIndex>
MARQUET_INLINE I32 lane_numbers(LaneList<kIndex...>) {
  return I32{kIndex...};
}
MARQUET_INLINE I32 lane_numbers() { return lane_numbers(list_lanes<kLanes>()); }

// Reads the first `count` lanes, and the rest are `fill`.
MARQUET_INLINE F32 load_or(const float* from, int64_t count, F32 fill) {
  return lane_numbers() < static_cast<int32_t>(count) ? load(from, Tail(count)) : fill;
}

template <int kDistance = kLanes / 2, class Combine>
MARQUET_INLINE float reduce(F32 value, Combine combine) {
  if constexpr (kDistance == 0) {
    return value[0];
  } else {
    return reduce<kDistance / 2>(combine(value, shuffle<lane_across<kDistance>>(value, value)), combine);
  }
}
MARQUET_INLINE float reduce_add(F32 value) {
  return reduce(value, [](F32 a, F32 b) { return a + b; });
}
MARQUET_INLINE float reduce_max(F32 value) {
  return reduce(value, [](F32 a, F32 b) { return max(a, b); });
}
MARQUET_INLINE float reduce_min(F32 value) {
  return reduce(value, [](F32 a, F32 b) { return min(a, b); });
}

// Transposes a square of kLanes rows.
MARQUET_INLINE void transpose(F32 (&rows)[kLanes]) {
  MARQUET_UNROLL
  for (int round = 1; round < kLanes; round *= 2) {
    F32 zipped[kLanes];
    MARQUET_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      zipped[2 * i] = zip_low(rows[i], rows[i + kLanes / 2]);
      zipped[2 * i + 1] = zip_high(rows[i], rows[i + kLanes / 2]);
    }
    MARQUET_UNROLL
    for (int i = 0; i < kLanes; ++i) rows[i] = zipped[i];
  }
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
