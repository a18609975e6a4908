#pragma once

// Inverse trigonometric and hyperbolic functions on vectors, to the accuracy of simd_math.hpp. The inverse
// trigonometric ones are Chebyshev fits. Templates take an F32 or Several.

#include "backends/cpu/microkernels/simd_functions.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

inline constexpr float kPi = 3.14159265F;

// `size` is not negative.
MARQUET_INLINE F32 with_sign_of(F32 x, F32 size) { return as_float(as_int(size) | (as_int(x) & INT32_MIN)); }

template <class V>
MARQUET_INLINE V sizes_of(const V& x) {
  return in_step([](F32 part) MARQUET_INLINE_LAMBDA { return abs(part); }, x);
}

template <class V>
MARQUET_INLINE V acos(V x) {
  V size = sizes_of(x);
  return in_step(
      [](F32 value, F32 magnitude, F32 factor) MARQUET_INLINE_LAMBDA {
        const F32 angle = sqrt(1.0F - magnitude) * factor;
        return value < 0.0F ? kPi - angle : angle;
      },
      x, size,
      polynomial(size, kPi / 2, -2.145981556e-01F, 8.896885320e-02F, -5.011430310e-02F, 3.072212242e-02F,
                 -1.684105242e-02F, 6.491521428e-03F, -1.211737770e-03F));
}

// Past a half, it is pi / 2 - 2 asin(sqrt((1 - x) / 2)).
template <class V>
MARQUET_INLINE V asin(V x) {
  V square = in_step(
      [](F32 part)
          MARQUET_INLINE_LAMBDA { return min(part * part, fma(abs(part), splat(-0.5F), splat(0.5F))); },
      x);
  return in_step(
      [](F32 value, F32 squared, F32 excess) MARQUET_INLINE_LAMBDA {
        const I32 is_far = abs(value) > 0.5F;
        const F32 size = is_far ? sqrt(squared) : abs(value);
        const F32 angle = fma(size * squared, excess, size);
        return with_sign_of(value, is_far ? fma(angle, splat(-2), splat(kPi / 2)) : angle);
      },
      x, square,
      polynomial(square, 1.666667241e-01F, 7.498855073e-02F, 4.500138007e-02F, 2.655454221e-02F,
                 3.808502356e-02F));
}

// For x within [0, 1].
template <class V>
MARQUET_INLINE V atan_of_fraction(V x) {
  V square = times(x, x);
  return times_plus(
      times(x, square),
      polynomial(square, -3.333333173e-01F, 1.999973933e-01F, -1.427856875e-01F, 1.103376412e-01F,
                 -8.656880430e-02F, 6.250169445e-02F, -3.587153898e-02F, 1.350777143e-02F, -2.386997317e-03F),
      x);
}

template <class V>
MARQUET_INLINE V atan(V x) {
  V fraction = in_step(
      [](F32 part) MARQUET_INLINE_LAMBDA { return min(splat(1), abs(part)) / max(splat(1), abs(part)); }, x);
  return in_step(
      [](F32 value, F32 angle)
          MARQUET_INLINE_LAMBDA { return with_sign_of(value, abs(value) > 1.0F ? kPi / 2 - angle : angle); },
      x, atan_of_fraction(fraction));
}

MARQUET_INLINE F32 atan2(F32 y, F32 x) {
  const I32 is_steep = abs(y) > abs(x);
  const F32 least = is_steep ? abs(x) : abs(y);
  const F32 most = is_steep ? abs(y) : abs(x);
  // Two zeros and two infinities have no quotient.
  F32 angle = atan_of_fraction(least != most ? least / most : least == 0.0F ? least : splat(1));
  angle = is_steep ? kPi / 2 - angle : angle;
  return with_sign_of(y, as_int(x) < 0 ? kPi - angle : angle);
}

// Halved until the end, so that the scale doesn't overflow before the result does.
MARQUET_INLINE F32 expm1(F32 x) {
  const ExpParts parts = exp_parts(clamp(x, -20.0F, 89.0F));
  const F32 scale = as_float((to_int(parts.power) + 126) << 23);
  return fma(parts.rest * parts.slope, scale, scale - 0.5F) * 2.0F;
}

// As log1p(), for any x.
MARQUET_INLINE F32 log1p_of_any(F32 x) {
  const F32 sum = x + 1.0F;
  const F32 correction = (x - (sum - 1.0F)) / sum;
  return log(sum) + (is_nan(correction) ? F32{} : correction);
}

// e^|x| / 2
MARQUET_INLINE F32 half_growth(F32 x) {
  const ExpParts parts = exp_parts(min(splat(90), abs(x)));
  return scale_by_power_of_two(fma(parts.rest, parts.slope, splat(1)), parts.power - 1.0F);
}

MARQUET_INLINE F32 cosh(F32 x) {
  const F32 half = half_growth(x);
  return half + 0.25F / half;
}

MARQUET_INLINE F32 sinh(F32 x) {
  const F32 half = half_growth(x);
  const F32 square = x * x;
  const F32 near = fma(x * square, polynomial(square, 1.0F / 6, 1.0F / 120, 1.0F / 5040, 1.0F / 362880), x);
  return square < 1.0F ? near : with_sign_of(x, half - 0.25F / half);
}

// From here on, asinh(x) and acosh(x) are ln(x) + ln(2).
inline constexpr float kFarOnHyperbola = 4096;
inline constexpr float kLn2 = 0.693147181F;

MARQUET_INLINE F32 asinh(F32 x) {
  const F32 size = abs(x);
  const I32 is_far = size > kFarOnHyperbola;
  const F32 near = size + size * size / (1.0F + sqrt(fma(size, size, splat(1))));
  return with_sign_of(x, log1p_of_any(is_far ? size - 1.0F : near) + (is_far ? splat(kLn2) : F32{}));
}

MARQUET_INLINE F32 acosh(F32 x) {
  const F32 excess = x - 1.0F;
  const I32 is_far = x > kFarOnHyperbola;
  const F32 angle = log1p_of_any(is_far ? excess : excess + sqrt(excess * (x + 1.0F)));
  return angle + (is_far ? splat(kLn2) : x < 1.0F ? splat(__builtin_nanf("")) : F32{});
}

MARQUET_INLINE F32 atanh(F32 x) {
  const F32 size = abs(x);
  return with_sign_of(x, 0.5F * log1p_of_any((size + size) / (1.0F - size)));
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
