#pragma once

// Part of simd.hpp, which describes it. Plain C++ on vector types, which becomes SSE2 on x86-64.

#include "backends/cpu/microkernels/simd_128.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

inline constexpr int kRegisters = 16;

MARQUET_INLINE F32 fma(F32 a, F32 b, F32 c) { return a * b + c; }
MARQUET_INLINE F32 min(F32 a, F32 b) { return a < b ? a : b; }
MARQUET_INLINE F32 max(F32 a, F32 b) { return a > b ? a : b; }
MARQUET_INLINE F32 sqrt(F32 v) {
  return F32{__builtin_sqrtf(v[0]), __builtin_sqrtf(v[1]), __builtin_sqrtf(v[2]), __builtin_sqrtf(v[3])};
}

// Floats from 2^23 on are whole, so adding it to a smaller magnitude rounds the fraction away.
MARQUET_INLINE F32 round(F32 value) {
  using Bits = int32_t __attribute__((vector_size(16)));
  const Bits sign = __builtin_bit_cast(Bits, value) & INT32_MIN;
  const F32 size = __builtin_bit_cast(F32, __builtin_bit_cast(Bits, value) ^ sign);
  const F32 whole = size < 0x1p23F ? (size + 0x1p23F) - 0x1p23F : size;
  return __builtin_bit_cast(F32, __builtin_bit_cast(Bits, whole) | sign);
}
MARQUET_INLINE F32 floor(F32 value) {
  const F32 nearest = round(value);
  return nearest > value ? nearest - 1.0F : nearest;
}
MARQUET_INLINE auto to_int(F32 value) {
  using Lanes = int32_t __attribute__((vector_size(16)));
  return __builtin_convertvector(round(value), Lanes);
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
