#pragma once

// With -DMARQUET_EMULATE_ISA=ON this comes before every kernel source built for a set wider than AVX2, so
// that the same source runs, slowly, on any AVX2 machine. SIMDe supplies most intrinsics, and the rest are
// here.

#pragma GCC system_header

#include <immintrin.h>

#include <cstdint>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

namespace {
namespace emulated {

template <class Lane, int kCount>
struct Lanes {
  Lane at[kCount];
};

template <class Lane, class Vector>
auto lanes_of(Vector vector) {
  return __builtin_bit_cast(Lanes<Lane, sizeof(Vector) / sizeof(Lane)>, vector);
}

// A vector whose lane i is `lane(i)`.
template <class Vector, class Lane, class Function>
Vector build(Function lane) {
  Lanes<Lane, sizeof(Vector) / sizeof(Lane)> lanes;
  for (unsigned i = 0; i < sizeof(Vector) / sizeof(Lane); ++i) lanes.at[i] = static_cast<Lane>(lane(i));
  return __builtin_bit_cast(Vector, lanes);
}

template <class Vector, class Lane>
Vector masked_load(uint64_t mask, const void* from) {
  return build<Vector, Lane>([&](unsigned i) {
    Lane lane{};
    if ((mask >> i & 1) != 0) __builtin_memcpy(&lane, static_cast<const Lane*>(from) + i, sizeof(lane));
    return lane;
  });
}

template <class Lane, class Vector>
void masked_store(void* to, uint64_t mask, Vector vector) {
  const auto lanes = lanes_of<Lane>(vector);
  for (unsigned i = 0; i < sizeof(Vector) / sizeof(Lane); ++i) {
    if ((mask >> i & 1) != 0) __builtin_memcpy(static_cast<Lane*>(to) + i, &lanes.at[i], sizeof(Lane));
  }
}

template <class Vector, class To, class From, class Source>
Vector convert(Source source) {
  return build<Vector, To>([lanes = lanes_of<From>(source)](unsigned i) { return lanes.at[i]; });
}

inline int32_t nearest_int(float value) { return _mm_cvtss_si32(_mm_set_ss(value)); }

// The high halves of `low` and then `high`, rounded to nearest with ties to even.
inline __m512bh to_bf16(const __m512& high, const __m512& low) {
  return build<__m512bh, uint16_t>([&](unsigned i) {
    const float value = i < 16 ? low[i] : high[i - 16];
    const uint32_t bits = __builtin_bit_cast(uint32_t, value);
    return value != value ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  });
}

// Out of line: inlined into every step of an unrolled tile, it takes the compiler many minutes.
__attribute__((noinline)) inline __m512 dot_bf16(__m512 sum, __m512bh a, __m512bh b) {
  return simde_mm512_dpbf16_ps(sum, a, b);
}

// Each lane of `Sum` gets the sum of its neighbouring products. Out of line for the same reason.
template <class Sum, class A, class B, class Vector, class Finish>
__attribute__((noinline)) Vector dot(Vector a, Vector b, Finish finish) {
  constexpr unsigned kDepth = sizeof(Sum) / sizeof(A);
  return build<Vector, Sum>([&, x = lanes_of<A>(a), y = lanes_of<B>(b)](unsigned i) {
    int64_t sum = 0;
    for (unsigned k = i * kDepth; k < (i + 1) * kDepth; ++k) sum += x.at[k] * y.at[k];
    return finish(sum, i);
  });
}

// vpdpbusd, vpdpwssd and vpmaddubsw.
template <class Vector>
Vector dot_bytes(Vector sums, Vector a, Vector b) {
  return dot<int32_t, uint8_t, int8_t>(a, b, [=](int64_t sum, unsigned i) { return sum + sums[i]; });
}
template <class Vector>
Vector dot_halves(Vector sums, Vector a, Vector b) {
  return dot<int32_t, int16_t, int16_t>(a, b, [=](int64_t sum, unsigned i) { return sum + sums[i]; });
}
template <class Vector>
Vector saturating_pairs(Vector a, Vector b) {
  return dot<int16_t, uint8_t, int8_t>(a, b, [](int64_t sum, unsigned) {
    return sum > 32767 ? 32767 : sum < -32768 ? -32768 : sum;
  });
}

}  // namespace emulated
}  // namespace

// SIMDe's macro shifts its mode without putting it in parentheses.
#undef _mm512_roundscale_ps
#define _mm512_roundscale_ps(v, mode) simde_mm512_roundscale_ps(v, (mode))
#undef _mm512_maskz_loadu_ps
#define _mm512_maskz_loadu_ps(mask, from) emulated::masked_load<__m512, float>(mask, from)
#undef _mm512_mask_storeu_ps
#define _mm512_mask_storeu_ps(to, mask, v) emulated::masked_store<float>(to, mask, v)
#undef _mm512_maskz_loadu_epi32
#define _mm512_maskz_loadu_epi32(mask, from) emulated::masked_load<__m512i, int32_t>(mask, from)
#undef _mm512_mask_storeu_epi32
#define _mm512_mask_storeu_epi32(to, mask, v) emulated::masked_store<int32_t>(to, mask, v)
#undef _mm_maskz_loadu_epi8
#define _mm_maskz_loadu_epi8(mask, from) emulated::masked_load<__m128i, int8_t>(mask, from)
#undef _mm_mask_storeu_epi8
#define _mm_mask_storeu_epi8(to, mask, v) emulated::masked_store<int8_t>(to, mask, v)
#undef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32(v) emulated::convert<__m512i, int32_t, int8_t>(v)
#undef _mm512_cvtepu8_epi32
#define _mm512_cvtepu8_epi32(v) emulated::convert<__m512i, int32_t, uint8_t>(v)
#undef _mm512_cvtepi32_epi8
#define _mm512_cvtepi32_epi8(v) emulated::convert<__m128i, int8_t, int32_t>(v)
#undef _mm512_cvtps_epi32
#define _mm512_cvtps_epi32(v) \
  emulated::build<__m512i, int32_t>([lanes = (v)](unsigned i) { return emulated::nearest_int(lanes[i]); })
#undef _mm512_dpbf16_ps
#define _mm512_dpbf16_ps emulated::dot_bf16
#undef _mm512_cvtne2ps_pbh
#define _mm512_cvtne2ps_pbh emulated::to_bf16
#undef _mm512_cvtepi16_epi32
#define _mm512_cvtepi16_epi32(v) emulated::convert<__m512i, int32_t, int16_t>(v)
#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32(v) emulated::convert<__m512i, int32_t, uint16_t>(v)
#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps(v)        \
  emulated::build<__m512, float>( \
      [lanes = emulated::lanes_of<uint16_t>(v)](unsigned i) { return _cvtsh_ss(lanes.at[i]); })
#undef _mm512_cvtepu8_epi16
#define _mm512_cvtepu8_epi16(v) emulated::convert<__m512i, int16_t, uint8_t>(v)

// What the compiler would have defined, now that the headers which act on it have been read.
#ifdef EMULATE_AVXVNNI
#define __AVXVNNI__ 1
#endif
#ifdef EMULATE_AVX512F
#define __AVX512F__ 1
#endif
#ifdef EMULATE_AVX512BW
#define __AVX512BW__ 1
#endif
#ifdef EMULATE_AVX512DQ
#define __AVX512DQ__ 1
#endif
#ifdef EMULATE_AVX512VL
#define __AVX512VL__ 1
#endif
#ifdef EMULATE_AVX512VNNI
#define __AVX512VNNI__ 1
#endif
#ifdef EMULATE_AVX512BF16
#define __AVX512BF16__ 1
#endif
