#pragma once

// Functions on vectors beyond the activations of simd_math.hpp, to the same accuracy. Their polynomials are
// plain power series.

#include "backends/cpu/microkernels/simd_math.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

MARQUET_INLINE I32 is_nan(F32 x) { return x != x; }  // NOLINT(misc-redundant-expression)

// A NaN on either side comes through.
MARQUET_INLINE F32 max_or_nan(F32 a, F32 b) {
#if defined(__aarch64__)
  return max(a, b);
#else
  return as_float(as_int(max(a, b)) | is_nan(a));
#endif
}
MARQUET_INLINE F32 min_or_nan(F32 a, F32 b) {
#if defined(__aarch64__)
  return min(a, b);
#else
  return as_float(as_int(min(a, b)) | is_nan(a));
#endif
}

MARQUET_INLINE Several load_several(const float* from) {
  Several x;
  MARQUET_UNROLL
  for (int i = 0; i < kSeveral; ++i) x.parts[i] = load(from + i * kLanes);
  return x;
}
MARQUET_INLINE void store_several(float* to, const Several& x) {
  MARQUET_UNROLL
  for (int i = 0; i < kSeveral; ++i) store(to + i * kLanes, x.parts[i]);
}

// e^x for x <= 0. Results too small to be normal are zero, since subnormal numbers are slow on many cores.
template <class V>
MARQUET_INLINE V decay(V x) {
  PowerParts<V> parts(
      in_step([](F32 t) MARQUET_INLINE_LAMBDA { return max(splat(-127), t); }, times(x, kLog2E)));
  return times(times_plus(parts.rest, parts.slope, 1.0F), parts.scale);
}

// e^x - 1 for x <= 0.
MARQUET_INLINE F32 decay_minus_one(F32 x) {
  const ExpParts parts = exp_parts(clamp(x, -20.0F, 0.0F));
  const F32 scale = scale_by_power_of_two(splat(1), parts.power);
  return fma(parts.rest * parts.slope, scale, scale - 1.0F);
}

// ln(1 + x) for x within [0, 1], as 2 atanh(x / (2 + x)).
MARQUET_INLINE F32 log_one_plus(F32 x) {
  const F32 ratio = x / (x + 2.0F);
  return ratio *
         polynomial(ratio * ratio, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11, 2.0F / 13);
}

MARQUET_INLINE F32 log(F32 x) {
  constexpr int32_t kRootHalf = 0x3F3504F3;
  const I32 subnormal = x < 0x1p-126F;
  const I32 bits = (as_int(subnormal ? x * 0x1p24F : x) & INT32_MAX) - kRootHalf;
  const F32 power = to_float((bits >> 23) - (subnormal & 24));
  const F32 rest = as_float((bits & 0x7FFFFF) + kRootHalf) - 1.0F;
  // The series of log_one_plus(), as `rest` less a small correction. With that and the exact part of
  // power * ln 2 added last, powers of two are correctly rounded, which Floor(Log(x) / Log(2)) relies on.
  const F32 ratio = rest / (rest + 2.0F);
  const F32 square = ratio * ratio;
  const F32 excess = fma(square, polynomial(square, -2.0F / 3, -2.0F / 5, -2.0F / 7, -2.0F / 9), rest);
  const F32 finite = fma(power, splat(kLn2High), rest - fma(ratio, excess, power * -kLn2Low));
  const F32 positive = x < kInfinity ? finite : x;
  return x > 0.0F ? positive : x == 0.0F ? splat(-kInfinity) : splat(__builtin_nanf(""));
}

// ln(1 + x) for finite x >= 0. The second term makes up for the rounding of the sum.
MARQUET_INLINE F32 log1p(F32 x) {
  const F32 sum = x + 1.0F;
  return log(sum) + (x - (sum - 1.0F)) / sum;
}

MARQUET_INLINE F32 softplus(F32 x) { return max(F32{}, x) + log_one_plus(decay(-abs(x))); }

// sin(x + quarters * pi / 2), for |x| <= 4096, up to which the products with the first three parts of pi / 2
// are exact. It takes the sine or the cosine of what is left of a quarter turn, so the peaks are exactly 1.
MARQUET_INLINE F32 shifted_sin_of_small(F32 x, int32_t quarters) {
  constexpr float kRounder = 0x1.8p23F;
  const F32 rounded = fma(x, splat(0.636619772F), splat(kRounder));
  const F32 turns = rounded - kRounder;
  F32 rest = fma(turns, splat(-0x1.fb4p-12F), fma(turns, splat(-1.5703125F), x));
  rest = fma(turns, splat(-2.56334415e-12F), fma(turns, splat(-0x1.444p-24F), rest));
  const F32 square = rest * rest;
  const F32 sine = rest * polynomial(square, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880);
  const F32 cosine = polynomial(square, 1.0F, -1.0F / 2, 1.0F / 24, -1.0F / 720, 1.0F / 40320);
  const I32 quadrant = as_int(rounded) + quarters;
  return as_float(as_int((quadrant << 31) < 0 ? cosine : sine) ^ ((quadrant << 30) & INT32_MIN));
}

// The same for any x, and 0 or 1 quarters.
template <class V>
MARQUET_INLINE V shifted_sin(V x, int32_t quarters) {
  I32 is_small = I32{} - 1;
  MARQUET_UNROLL
  for (int i = 0; i < kSeveral; ++i) is_small &= abs(part_of(x, i)) <= 4096.0F;
  if (reduce_max(to_float(is_small)) < 0)
    return in_step([=](F32 part) MARQUET_INLINE_LAMBDA { return shifted_sin_of_small(part, quarters); }, x);
  return in_step(
      [=](F32 part) MARQUET_INLINE_LAMBDA {
        for (int i = 0; i < kLanes; ++i)
          part[i] = quarters == 0 ? __builtin_sinf(part[i]) : __builtin_cosf(part[i]);
        return part;
      },
      x);
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
