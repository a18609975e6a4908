#pragma once

// The vector layer's way from 32-bit sums in registers to stored bytes, for layers whose sums are bounded
// (see IntegerCall::bounded). It gives the bytes that QuantizeKernels::requantize does, but since nothing can
// overflow 16 bits, only the last narrowing saturates. On Arm that is four instructions for each vector.

#include "backends/cpu/microkernels/simd_integer.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

// Hides a pointer's origin from the compiler, which would otherwise step a copy of it for each row of a tile,
// or spend instructions to save loads from it.
template <class T>
MARQUET_INLINE void obscure(T*& pointer) {
  asm volatile("" : "+r"(pointer));
}

// What a layer doesn't need is skipped by a branch for each call, so a call should take a whole tile.
class BoundedNarrower {
 public:
  MARQUET_INLINE explicit BoundedNarrower(const QuantParams& params)
      : low_(Bytes{} + static_cast<uint8_t>(params.low)),
        high_(Bytes{} + static_cast<uint8_t>(params.high)),
        is_signed_(params.storage == Storage::kInt8),
        clamps_(params.high - params.low != UINT8_MAX) {
    // An odd number added before the rounding would send ties the other way.
    const int32_t early = kRoundsByAdding ? params.zero_point & -2 : 0;
    rounder_ = splat(kRounder + static_cast<float>(early));
    late_ = I16{} + static_cast<int16_t>(params.zero_point - early);
    adds_late_ = params.zero_point != early;
  }

  // `steps(i)` is `to_float(sums) * scales`, for each i below 4 * kCount. The bytes keep that order.
  template <int kCount, class Steps>
  MARQUET_INLINE void operator()(Bytes (&bytes)[kCount], Steps steps) const {
    pack(bytes, steps);
    unrolled<kCount>([&](int i) MARQUET_INLINE_LAMBDA { bytes[i] = in_order(bits<I32>(bytes[i])); });
  }

  // The same, but each 128 bits of the bytes come from those 128 bits of four vectors.
  template <int kCount, class Steps>
  MARQUET_INLINE void pack(Bytes (&bytes)[kCount], Steps steps) const {
    I16 halves[2 * kCount];
    unrolled<2 * kCount>([&](int i)
                             MARQUET_INLINE_LAMBDA { halves[i] = rounded(steps(2 * i), steps(2 * i + 1)); });
    if (adds_late_) unrolled<2 * kCount>([&](int i) MARQUET_INLINE_LAMBDA { halves[i] += late_; });
    is_signed_ ? finish<int8_t>(bytes, halves) : finish<uint8_t>(bytes, halves);
  }

  // Stores kRows rows of kVectors * kLanes bytes, given `steps(row, vector)` as above.
  template <int kRows, int kVectors, class Steps>
  MARQUET_INLINE void store_tile(Rows<uint8_t> to, Steps steps) const {
    static_assert(kVectors <= 4);
    // Short rows share a vector of bytes. Places that are left over repeat a neighbour.
    constexpr int kPlaces = kVectors == 3 ? 4 : kVectors;
    Bytes bytes[(kRows * kPlaces + 3) / 4];
    (*this)(bytes, [&](int i) MARQUET_INLINE_LAMBDA {
      return steps(i / kPlaces < kRows ? i / kPlaces : kRows - 1, i % kPlaces < kVectors ? i % kPlaces : 0);
    });
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      constexpr int kFirst = kVectors == 3 ? 2 : kVectors;
      store_piece<kFirst>(to.data, bytes[r * kPlaces / 4], r * kPlaces % 4);
      if (kVectors == 3) store_piece<1>(to.data + kFirst * kLanes, bytes[r * kPlaces / 4], kFirst);
      to.data += to.stride;
    });
  }

 private:
  // Arm's cores convert at a quarter of the rate at which they add. Adding kRounder leaves the nearest
  // integer in a float's low bits.
#if defined(MARQUET_X86)
  static constexpr bool kRoundsByAdding = false;
#else
  static constexpr bool kRoundsByAdding = true;
#endif
  static constexpr float kRounder = 0x1.8p23F;

  MARQUET_INLINE I16 rounded(F32 a, F32 b) const {
#if defined(MARQUET_X86)
    return bits<I16>(MARQUET_X86(packs_epi32)(MARQUET_X86(cvtps_epi32)(a), MARQUET_X86(cvtps_epi32)(b)));
#else
    return __builtin_shufflevector(bits<I16>(a + rounder_), bits<I16>(b + rounder_), 0, 2, 4, 6, 8, 10, 12,
                                   14);
#endif
  }

  template <class T>
  MARQUET_INLINE static Vector<T> saturated(I16 a, I16 b) {
    constexpr bool kSigned = T(-1) < 0;
#if defined(MARQUET_X86)
    const Native packed = kSigned ? MARQUET_X86(packs_epi16)(bits<Native>(a), bits<Native>(b))
                                  : MARQUET_X86(packus_epi16)(bits<Native>(a), bits<Native>(b));
    return bits<Vector<T>>(packed);
#elif defined(__aarch64__)
    return kSigned ? bits<Vector<T>>(vqmovn_high_s16(vqmovn_s16(a), b))
                   : bits<Vector<T>>(vqmovun_high_s16(vqmovun_s16(a), b));
#else
    const auto half = [](I16 x) {
      constexpr int16_t kLow = kSigned ? INT8_MIN : 0;
      constexpr int16_t kHigh = kLow + UINT8_MAX;
      return __builtin_convertvector(x < kLow ? kLow : x > kHigh ? kHigh : x, Vector<T, 8>);
    };
    const Vector<T, 8> halves[] = {half(a), half(b)};
    return load_as<Vector<T>>(halves);
#endif
  }

  template <class T, int kCount>
  MARQUET_INLINE void finish(Bytes (&bytes)[kCount], const I16 (&halves)[2 * kCount]) const {
    unrolled<kCount>([&](int i) MARQUET_INLINE_LAMBDA {
      bytes[i] = bits<Bytes>(saturated<T>(halves[2 * i], halves[2 * i + 1]));
    });
    if (!clamps_) return;
    const auto low = bits<Vector<T>>(low_);
    const auto high = bits<Vector<T>>(high_);
    unrolled<kCount>([&](int i) MARQUET_INLINE_LAMBDA {
      const auto value = bits<Vector<T>>(bytes[i]);
      const auto raised = value > low ? value : low;
      bytes[i] = bits<Bytes>(raised < high ? raised : high);
    });
  }

  template <int kFirst, int... kIndex>
  MARQUET_INLINE static auto words_from(Bytes bytes, LaneList<kIndex...>) {
    return __builtin_shufflevector(bits<U32>(bytes), U32{}, (kFirst + kIndex)...);
  }

  // The bytes of kVectors vectors of sums, from vector `first` on.
  template <int kVectors>
  MARQUET_INLINE static void store_piece(uint8_t* to, Bytes bytes, int first) {
    constexpr int kWords = kVectors * kLanes / 4;
    if constexpr (kWords == 1) {
      store_as(to, bits<U32>(bytes)[first]);
    } else if constexpr (kWords == 2) {
      store_as(to, bits<Vector<uint64_t>>(bytes)[first / kVectors]);
    } else {
      with_constant<4 / kVectors>(
          first / kVectors + 1, [&]<int kPlace>(Constant<kPlace>) MARQUET_INLINE_LAMBDA {
            store_as(to, words_from<(kPlace - 1) * kWords>(bytes, list_lanes<kWords>()));
          });
    }
  }

  F32 rounder_;
  I16 late_;  // The part of the zero point that is added after the rounding.
  Bytes low_;
  Bytes high_;
  bool adds_late_;
  bool is_signed_;
  bool clamps_;
};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
