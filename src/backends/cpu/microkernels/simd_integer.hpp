#pragma once

// The vector layer's narrow integers: loads that widen to 32 bits, and stores that narrow.

#include "backends/cpu/microkernels/quantize.hpp"
#include "backends/cpu/microkernels/simd.hpp"

#if defined(__SSE2__) && !defined(__AVX2__)
#include <emmintrin.h>
#endif

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

inline constexpr int kVectorBytes = sizeof(I32);

template <class T, int kBytes>
struct VectorOf {
  using Type [[gnu::vector_size(kBytes)]] = T;
};
template <class T, int kBytes = kVectorBytes>
using Vector = typename VectorOf<T, kBytes>::Type;
using Bytes = Vector<uint8_t>;
using I16 = Vector<int16_t>;
using U32 = Vector<uint32_t>;

template <class To, class From>
MARQUET_INLINE To bits(From value) {
  return __builtin_bit_cast(To, value);
}

// x86 spells an intrinsic by the vector's width.
#if defined(__AVX512F__)
#define MARQUET_X86(name) _mm512_##name
using Native = __m512i;
#elif defined(__AVX2__)
#define MARQUET_X86(name) _mm256_##name
using Native = __m256i;
#elif defined(__SSE2__)
#define MARQUET_X86(name) _mm_##name
using Native = __m128i;
#endif

// The first `count` lanes, fewer than all. Unlike a Tail, it serves any element size.
struct Part {
  int64_t count;
};
MARQUET_INLINE F32 load(const float* from, Part part) { return load(from, Tail(part.count)); }
MARQUET_INLINE void store(float* to, F32 value, Part part) { store(to, value, Tail(part.count)); }

// Calls `body(offset, lanes)` for each vector from `offset` on; `lanes` is a Whole or, last, a Part.
template <class Body>
MARQUET_INLINE void for_each_part(int64_t offset, int64_t count, Body body) {
  for (; offset + kLanes <= count; offset += kLanes) body(offset, Whole{});
  if (offset < count) body(offset, Part{count - offset});
}

// Copies fewer than 2 * kPiece bytes.
template <int kPiece>
MARQUET_INLINE void copy_short(uint8_t* to, const uint8_t* from, int64_t count) {
  if (count >= kPiece) {
    __builtin_memcpy(to, from, kPiece);
    __builtin_memcpy(to + count - kPiece, from + count - kPiece, kPiece);
  } else if constexpr (kPiece > 1) {
    copy_short<kPiece / 2>(to, from, count);
  }
}

template <class T>
MARQUET_INLINE I32 widen(const T* from, Whole = {}) {
  [[maybe_unused]] constexpr bool kSigned = T(-1) < 0;
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 1) {
    const auto narrow = load_as<__m128i>(from);
    return bits<I32>(kSigned ? _mm512_cvtepi8_epi32(narrow) : _mm512_cvtepu8_epi32(narrow));
  } else {
    const auto narrow = load_as<__m256i>(from);
    return bits<I32>(kSigned ? _mm512_cvtepi16_epi32(narrow) : _mm512_cvtepu16_epi32(narrow));
  }
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 1) {
    const __m128i narrow = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from));
    return bits<I32>(kSigned ? _mm256_cvtepi8_epi32(narrow) : _mm256_cvtepu8_epi32(narrow));
  } else {
    const auto narrow = load_as<__m128i>(from);
    return bits<I32>(kSigned ? _mm256_cvtepi16_epi32(narrow) : _mm256_cvtepu16_epi32(narrow));
  }
#elif defined(__aarch64__)
  if constexpr (sizeof(T) == 1) {
    const uint32x2_t narrow = vdup_n_u32(load_as<uint32_t>(from));
    return kSigned ? bits<I32>(vmovl_s16(vget_low_s16(vmovl_s8(bits<int8x8_t>(narrow)))))
                   : bits<I32>(vmovl_u16(vget_low_u16(vmovl_u8(bits<uint8x8_t>(narrow)))));
  } else {
    return kSigned ? bits<I32>(vmovl_s16(load_as<int16x4_t>(from)))
                   : bits<I32>(vmovl_u16(load_as<uint16x4_t>(from)));
  }
#else
  return I32{from[0], from[1], from[2], from[3]};
#endif
}

template <class T>
MARQUET_INLINE I32 widen(const T* from, Part part) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 1) {
    const __m128i narrow = _mm_maskz_loadu_epi8(Tail(part.count).mask, from);
    return widen(reinterpret_cast<const T*>(&narrow));
  }
#else
  // Gathered in a register, since a vector load from several small stores stalls.
  if constexpr (sizeof(T) == 1) {
    const int64_t last = part.count - 1;
    const auto* bytes = reinterpret_cast<const uint8_t*>(from);
    const uint64_t word =
        last >= 3
            ? load_as<uint32_t>(bytes) | uint64_t{load_as<uint32_t>(bytes + last - 3)} << 8 * (last - 3)
            : bytes[0] | uint64_t{bytes[last / 2]} << 8 * (last / 2) | uint64_t{bytes[last]} << 8 * last;
    const Vector<uint64_t, 16> narrow{word, 0};
    return widen(reinterpret_cast<const T*>(&narrow));
  }
#endif
  T lanes[kLanes] = {};
  copy_short<sizeof(lanes) / 2>(reinterpret_cast<uint8_t*>(lanes), reinterpret_cast<const uint8_t*>(from),
                                part.count * sizeof(T));
  return widen(lanes);
}

// Half a vector of bytes.
template <class T>
MARQUET_INLINE I16 widen_to_halves(const T* from) {
#if defined(__AVX2__)
  const auto narrow = load_as<Vector<long long, kVectorBytes / 2>>(from);
  return bits<I16>(T(-1) < 0 ? MARQUET_X86(cvtepi8_epi16)(narrow) : MARQUET_X86(cvtepu8_epi16)(narrow));
#elif defined(__SSE2__)
  const __m128i narrow = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from));
  return T(-1) < 0 ? bits<I16>(_mm_unpacklo_epi8(narrow, narrow)) >> 8
                   : bits<I16>(_mm_unpacklo_epi8(narrow, __m128i{}));
#elif defined(__aarch64__)
  // GCC would convert one element at a time.
  return T(-1) < 0 ? bits<I16>(vmovl_s8(load_as<int8x8_t>(from)))
                   : bits<I16>(vmovl_u8(load_as<uint8x8_t>(from)));
#else
  return __builtin_convertvector(load_as<Vector<T, kVectorBytes / 2>>(from), I16);
#endif
}

// Stores kLanes elements of `kSize` bytes, or a part of them, from a vector's memory.
template <int kSize>
MARQUET_INLINE void store_lanes(uint8_t* to, const void* lanes, Whole) {
  __builtin_memcpy(to, lanes, kLanes * kSize);
}
template <int kSize>
MARQUET_INLINE void store_lanes(uint8_t* to, const void* lanes, Part part) {
  copy_short<kLanes * kSize / 2>(to, static_cast<const uint8_t*>(lanes), part.count * kSize);
}

// Packing four vectors into bytes works within each 128 bits, and so deals the operands out among them.
constexpr int lane_dealt(int lane) { return lane % (kLanes / 4) * 4 + lane / (kLanes / 4); }
MARQUET_INLINE Bytes in_order(I32 words) {
  return bits<Bytes>(shuffle<lane_dealt>(as_float(words), as_float(words)));
}

// Turns numbers of steps from a zero point into stored bytes.
class ByteNarrower {
 public:
  MARQUET_INLINE explicit ByteNarrower(const QuantParams& params) {
    // Signed bytes are narrowed as unsigned ones, half their range higher.
    const int shift = params.storage == Storage::kInt8 ? 128 : 0;
    most_ = splat(static_cast<float>(params.high - params.zero_point));
    high_ = Bytes{} + static_cast<uint8_t>(params.high + shift);
    zero_point_ = I16{} + static_cast<int16_t>(params.zero_point + shift);
    low_ = Bytes{} + static_cast<uint8_t>(params.low + shift);
    flip_ = Bytes{} + static_cast<uint8_t>(shift);
  }

  MARQUET_INLINE Bytes operator()(F32 a, F32 b, F32 c, F32 d) const {
    return in_order(bits<I32>(packed(a, b, c, d)));
  }

  // The same, but each 128 bits of the bytes come from those 128 bits of the four vectors.
  MARQUET_INLINE Bytes packed(F32 a, F32 b, F32 c, F32 d) const {
    Bytes bytes = bits<Bytes>(pack(pack(a, b), pack(c, d)));
    if constexpr (kSaturates) bytes = bytes < high_ ? bytes : high_;
    return (bytes > low_ ? bytes : low_) ^ flip_;
  }

  // Whether conversions to integers saturate, and make 0 of a NaN.
#if defined(__aarch64__)
  static constexpr bool kSaturates = true;
#else
  static constexpr bool kSaturates = false;
#endif

 private:
  // Too negative a number converts to the lowest integer everywhere, which saturates as it should.
  MARQUET_INLINE I32 rounded(F32 steps) const { return to_int(kSaturates ? steps : min(most_, steps)); }

#if defined(MARQUET_X86)
  MARQUET_INLINE Native pack(F32 a, F32 b) const {
    return MARQUET_X86(adds_epi16)(
        MARQUET_X86(packs_epi32)(bits<Native>(rounded(a)), bits<Native>(rounded(b))),
        bits<Native>(zero_point_));
  }
  MARQUET_INLINE static I32 pack(Native a, Native b) { return bits<I32>(MARQUET_X86(packus_epi16)(a, b)); }
#elif defined(__aarch64__)
  MARQUET_INLINE int16x8_t pack(F32 a, F32 b) const {
    return vqaddq_s16(vqmovn_high_s32(vqmovn_s32(rounded(a)), rounded(b)), zero_point_);
  }
  MARQUET_INLINE static I32 pack(int16x8_t a, int16x8_t b) {
    return bits<I32>(vqmovun_high_s16(vqmovun_s16(a), b));
  }
#else
  MARQUET_INLINE I16 pack(F32 a, F32 b) const {
    const auto half = [&](F32 steps) {
      return __builtin_convertvector(rounded(max(splat(-256), steps)), Vector<int16_t, 8>);
    };
    const I16 sum = __builtin_shufflevector(half(a), half(b), 0, 1, 2, 3, 4, 5, 6, 7) + zero_point_;
    return sum > 0 ? sum : 0;
  }
  MARQUET_INLINE static I32 pack(I16 a, I16 b) {
    const Vector<uint8_t, 8> halves[] = {__builtin_convertvector(a, Vector<uint8_t, 8>),
                                         __builtin_convertvector(b, Vector<uint8_t, 8>)};
    return load_as<I32>(halves);
  }
#endif

  F32 most_;
  I16 zero_point_;
  Bytes low_;
  Bytes high_;
  Bytes flip_;
};

// Stores `count` bytes, whose steps from the zero point `steps(offset, lanes)` gives a vector at a time.
template <class Steps>
MARQUET_INLINE void store_steps(uint8_t* to, int64_t count, const ByteNarrower& narrow, Steps steps) {
  int64_t i = 0;
  for (; i < (count & -kVectorBytes); i += kVectorBytes) {
    store_as(to + i, narrow(steps(i, Whole{}), steps(i + kLanes, Whole{}), steps(i + 2 * kLanes, Whole{}),
                            steps(i + 3 * kLanes, Whole{})));
  }
  for_each_part(i, count, [&](int64_t offset, auto lanes) MARQUET_INLINE_LAMBDA {
    const F32 last = steps(offset, lanes);
    const Bytes bytes = narrow(last, last, last, last);
    store_lanes<1>(to + offset, &bytes, lanes);
  });
}

// Calls `body(T{})` with the type of an 8-bit or 16-bit storage.
template <class Body>
MARQUET_INLINE void with_storage(Storage storage, Body body) {
  if (storage == Storage::kUint8) return body(uint8_t{});
  if (storage == Storage::kInt8) return body(int8_t{});
  if (storage == Storage::kUint16) return body(uint16_t{});
  body(int16_t{});
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
