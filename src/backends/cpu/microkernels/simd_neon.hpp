#pragma once

// Part of simd.hpp, which describes it.

#include <arm_neon.h>

#include "backends/cpu/microkernels/simd_128.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

inline constexpr int kRegisters = 32;

MARQUET_INLINE F32 fma(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }
MARQUET_INLINE F32 min(F32 a, F32 b) { return vminq_f32(a, b); }
MARQUET_INLINE F32 max(F32 a, F32 b) { return vmaxq_f32(a, b); }
MARQUET_INLINE F32 sqrt(F32 value) { return vsqrtq_f32(value); }
MARQUET_INLINE F32 round(F32 value) { return vrndnq_f32(value); }
MARQUET_INLINE F32 floor(F32 value) { return vrndmq_f32(value); }
MARQUET_INLINE auto to_int(F32 value) {
  using Lanes = int32_t __attribute__((vector_size(16)));
  return __builtin_bit_cast(Lanes, vcvtnq_s32_f32(value));
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
