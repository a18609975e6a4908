#pragma once

// The vector layer's load of float16 numbers.

#include "backends/cpu/microkernels/simd_integer.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

struct Float16 {
  uint16_t stored;
};

// Exact, also while subnormal floats count as zeros.
MARQUET_INLINE F32 load(const Float16* from) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(load_as<__m256i>(from));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(load_as<__m128i>(from));
#elif defined(__aarch64__)
  return vcvt_f32_f16(load_as<float16x4_t>(from));
#else
  constexpr int32_t kBiasDifference = (127 - 15) << 23;
  const I32 stored = widen(reinterpret_cast<const uint16_t*>(from));
  const I32 magnitude = stored & 0x7FFF;
  const I32 normal = (magnitude << 13) + kBiasDifference + ((magnitude >= 0x7C00) & kBiasDifference);
  const I32 subnormal = as_int(to_float(magnitude) * 0x1p-24F);
  return as_float((magnitude < 0x400 ? subnormal : normal) | bits<I32>(bits<U32>(stored & 0x8000) << 16));
#endif
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
