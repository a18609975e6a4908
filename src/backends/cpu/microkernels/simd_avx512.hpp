#pragma once

// Part of simd.hpp, which describes it.

// GCC 12 takes the deliberately undefined operands inside its own intrinsics for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

inline constexpr int kLanes = 16;
inline constexpr int kRegisters = 32;

using F32 = float __attribute__((vector_size(64)));

struct Tail {
  MARQUET_INLINE explicit Tail(int64_t count) : mask(static_cast<__mmask16>((1U << count) - 1)) {}
  __mmask16 mask;
};

MARQUET_INLINE F32 load(const float* from, Tail tail) { return _mm512_maskz_loadu_ps(tail.mask, from); }
MARQUET_INLINE void store(float* to, F32 value, Tail tail) { _mm512_mask_storeu_ps(to, tail.mask, value); }

MARQUET_INLINE F32 splat(float value) { return _mm512_set1_ps(value); }
MARQUET_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
MARQUET_INLINE F32 min(F32 a, F32 b) { return _mm512_min_ps(a, b); }
MARQUET_INLINE F32 max(F32 a, F32 b) { return _mm512_max_ps(a, b); }
MARQUET_INLINE F32 sqrt(F32 value) { return _mm512_sqrt_ps(value); }
MARQUET_INLINE F32 round(F32 value) {
  return _mm512_roundscale_ps(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
MARQUET_INLINE F32 floor(F32 value) {
  return _mm512_roundscale_ps(value, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}
MARQUET_INLINE auto to_int(F32 value) { return __builtin_bit_cast(__v16si, _mm512_cvtps_epi32(value)); }

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
