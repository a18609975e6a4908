#pragma once

// The vector layer's 16-bit floats.

#include "backends/cpu/microkernels/simd_integer.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

// For each kind, `lost` is 0 in the lanes that hold finite numbers of it, and `bits_of` gives theirs.
struct Float16 {
  static constexpr int32_t kBiasDifference = (127 - 15) << 23;
  static constexpr int32_t kLeastNormal = kBiasDifference + (1 << 23);
  static constexpr int32_t kLargest = kBiasDifference + (0x7BFF << 13);
  // Floats from here to 1 are as far apart as subnormal float16 numbers.
  static constexpr float kRounder = 0.5F;

  MARQUET_INLINE static I32 lost(F32 numbers) {
    const I32 magnitude = as_int(abs(numbers));
    const I32 rounded = as_int(abs(numbers) + kRounder - kRounder);
    return (magnitude < kLeastNormal ? magnitude ^ rounded : magnitude & 0x1FFF) | (magnitude > kLargest);
  }
  MARQUET_INLINE static I32 bits_of(F32 numbers) {
    const I32 magnitude = as_int(abs(numbers));
    const I32 subnormal = as_int(abs(numbers) + kRounder) - as_int(splat(kRounder));
    return (magnitude < kLeastNormal ? subnormal : (magnitude - kBiasDifference) >> 13) |
           (as_int(numbers) >> 16 & 0x8000);
  }

  uint16_t stored;
};

struct Bfloat16 {
  MARQUET_INLINE static I32 lost(F32 numbers) {
    return (as_int(numbers) & 0xFFFF) | (as_int(abs(numbers)) >= 0x7F800000);
  }
  MARQUET_INLINE static I32 bits_of(F32 numbers) { return as_int(numbers) >> 16 & 0xFFFF; }

  uint16_t stored;
};

MARQUET_INLINE F32 load(const Bfloat16* from) {
  return bits<F32>(bits<U32>(widen(reinterpret_cast<const uint16_t*>(from))) << 16);
}

// Exact, also while subnormal floats count as zeros.
MARQUET_INLINE F32 load(const Float16* from) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(load_as<__m256i>(from));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(load_as<__m128i>(from));
#elif defined(__aarch64__)
  return vcvt_f32_f16(load_as<float16x4_t>(from));
#else
  constexpr int32_t kBiasDifference = Float16::kBiasDifference;
  const I32 stored = widen(reinterpret_cast<const uint16_t*>(from));
  const I32 magnitude = stored & 0x7FFF;
  const I32 normal = (magnitude << 13) + kBiasDifference + ((magnitude >= 0x7C00) & kBiasDifference);
  const I32 subnormal = as_int(to_float(magnitude) * 0x1p-24F);
  return as_float((magnitude < 0x400 ? subnormal : normal) | bits<I32>(bits<U32>(stored & 0x8000) << 16));
#endif
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
