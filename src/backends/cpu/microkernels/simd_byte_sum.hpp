#pragma once

// Arm's byte arithmetic, a vector at a time. Widening multiplications spare it most of the conversions to and
// from floats, which are slow there. `T` is the operands' type.

#include "backends/cpu/microkernels/simd_integer.hpp"

#if defined(__aarch64__)
namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

// For a ByteArithmetic that has a `fixed` form.
template <class T>
class ByteAdder {
 public:
  MARQUET_INLINE explicit ByteAdder(const ByteArithmetic& arithmetic) {
    const FixedSum& fixed = arithmetic.fixed;
    const QuantParams& output = arithmetic.output;
    // Unsigned bytes are narrowed as signed ones, half their range lower.
    const int shift = output.storage == Storage::kUint8 ? 128 : 0;
    a_first_ = vdupq_n_u8(fixed.a.first);
    b_first_ = vdupq_n_u8(fixed.b.first);
    a_second_ = vdupq_n_s16(fixed.a.second);
    b_second_ = vdupq_n_s16(fixed.b.second);
    offset_ =
        vdupq_n_s32(fixed.offset + (2 * (output.zero_point - shift) + 1) * (1 << (FixedSum::kBits - 1)));
    low_ = vdupq_n_s8(static_cast<int8_t>(output.low - shift));
    high_ = vdupq_n_s8(static_cast<int8_t>(output.high - shift));
    flip_ = vdupq_n_u8(static_cast<uint8_t>(shift));
  }

  MARQUET_INLINE Bytes operator()(Bytes a, Bytes b) const {
    constexpr int kLeft = FixedSum::kBits - 16;
    const int16x8_t low = sum(product<false>(a, a_first_), product<false>(b, b_first_));
    const int16x8_t high = sum(product<true>(a, a_first_), product<true>(b, b_first_));
    const int8x16_t bytes = vqshrn_high_n_s16(vqshrn_n_s16(low, kLeft), high, kLeft);
    return bits<Bytes>(vminq_s8(vmaxq_s8(bytes, low_), high_)) ^ flip_;
  }

 private:
  template <bool kHigh>
  MARQUET_INLINE static int16x8_t product(uint8x16_t a, uint8x16_t b) {
    if constexpr (T(-1) < 0) {
      const auto x = bits<int8x16_t>(a);
      const auto y = bits<int8x16_t>(b);
      return kHigh ? vmull_high_s8(x, y) : vmull_s8(vget_low_s8(x), vget_low_s8(y));
    } else {
      return bits<int16x8_t>(kHigh ? vmull_high_u8(a, b) : vmull_u8(vget_low_u8(a), vget_low_u8(b)));
    }
  }

  // The upper 16 bits of it.
  MARQUET_INLINE int16x8_t sum(int16x8_t a, int16x8_t b) const {
    const int32x4_t low = vmlal_s16(vmull_s16(vget_low_s16(a), vget_low_s16(a_second_)), vget_low_s16(b),
                                    vget_low_s16(b_second_));
    const int32x4_t high = vmlal_high_s16(vmull_high_s16(a, a_second_), b, b_second_);
    return vaddhn_high_s32(vaddhn_s32(low, offset_), high, offset_);
  }

  uint8x16_t a_first_, b_first_;
  int16x8_t a_second_, b_second_;
  int32x4_t offset_;
  int8x16_t low_, high_;
  Bytes flip_;
};

// For a ByteArithmetic that `multiplies`.
template <class T>
class ByteMultiplier {
 public:
  MARQUET_INLINE explicit ByteMultiplier(const ByteArithmetic& arithmetic)
      : narrow_(arithmetic.output),
        a_zero_(Vector<T>{} + static_cast<T>(-arithmetic.a_term)),
        b_zero_(Vector<T>{} + static_cast<T>(-arithmetic.b_term)),
        scale_(splat(arithmetic.last_term)) {}

  MARQUET_INLINE Bytes operator()(Bytes a, Bytes b) const {
    F32 steps[4];
    MARQUET_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int16x8_t x = difference(bits<Vector<T>>(a), a_zero_, half);
      const int16x8_t y = difference(bits<Vector<T>>(b), b_zero_, half);
      steps[2 * half] = to_float(vmull_s16(vget_low_s16(x), vget_low_s16(y))) * scale_;
      steps[2 * half + 1] = to_float(vmull_high_s16(x, y)) * scale_;
    }
    return narrow_(steps[0], steps[1], steps[2], steps[3]);
  }

 private:
  MARQUET_INLINE static int16x8_t difference(Vector<T> a, Vector<T> b, int half) {
    if constexpr (T(-1) < 0) {
      return half == 1 ? vsubl_high_s8(a, b) : vsubl_s8(vget_low_s8(a), vget_low_s8(b));
    } else {
      return bits<int16x8_t>(half == 1 ? vsubl_high_u8(a, b) : vsubl_u8(vget_low_u8(a), vget_low_u8(b)));
    }
  }

  ByteNarrower narrow_;
  Vector<T> a_zero_, b_zero_;
  F32 scale_;
};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
#endif
