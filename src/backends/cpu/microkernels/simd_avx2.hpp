#pragma once

// Part of simd.hpp, which describes it.

#include <immintrin.h>

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

inline constexpr int kLanes = 8;
inline constexpr int kRegisters = 16;

using F32 = float __attribute__((vector_size(32)));

// Masked stores are microcoded on AMD cores, so a tail is written in pieces of 4, 2 and 1.
struct Tail {
  MARQUET_INLINE explicit Tail(int64_t lanes) : count(static_cast<int>(lanes)) {}
  int count;
};

MARQUET_INLINE F32 load(const float* from, Tail tail) {
  const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(tail.count), lanes));
}

MARQUET_INLINE void store(float* to, F32 value, Tail tail) {
  if (tail.count == kLanes) return _mm256_storeu_ps(to, value);
  __m128 rest = _mm256_castps256_ps128(value);
  if ((tail.count & 4) != 0) {
    _mm_storeu_ps(to, rest);
    rest = _mm256_extractf128_ps(value, 1);
    to += 4;
  }
  if ((tail.count & 2) != 0) {
    _mm_storeu_si64(to, _mm_castps_si128(rest));
    rest = _mm_movehl_ps(rest, rest);
    to += 2;
  }
  if ((tail.count & 1) != 0) _mm_store_ss(to, rest);
}

MARQUET_INLINE F32 splat(float value) { return _mm256_set1_ps(value); }
MARQUET_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
MARQUET_INLINE F32 min(F32 a, F32 b) { return _mm256_min_ps(a, b); }
MARQUET_INLINE F32 max(F32 a, F32 b) { return _mm256_max_ps(a, b); }
MARQUET_INLINE F32 sqrt(F32 value) { return _mm256_sqrt_ps(value); }
MARQUET_INLINE F32 round(F32 value) {
  return _mm256_round_ps(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
MARQUET_INLINE F32 floor(F32 value) { return _mm256_floor_ps(value); }
MARQUET_INLINE auto to_int(F32 value) { return __builtin_bit_cast(__v8si, _mm256_cvtps_epi32(value)); }

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
