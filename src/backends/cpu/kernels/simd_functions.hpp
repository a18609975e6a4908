#pragma once

// Functions on vectors beyond the activations of simd_math.hpp, to the same accuracy. Their polynomials are
// plain power series.

#include "backends/cpu/kernels/simd_math.hpp"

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
  const PowerParts<V> parts(
      in_step([](F32 t) MARQUET_INLINE_LAMBDA { return max(splat(-127), t); }, times(x, kLog2E)));
  return times(times_plus(parts.rest, parts.slope, 1.0F), parts.scale);
}

// e^x - 1 for x <= 0.
MARQUET_INLINE F32 decay_minus_one(F32 x) {
  const ExpParts parts = exp_parts(clamp(x, -20.0F, 0.0F));
  const F32 scale = scale_by_power_of_two(splat(1), parts.power);
  return fma(parts.rest * parts.slope, scale, scale - 1.0F);
}

// ln(1 + x) for x within [-0.3, 1], as 2 atanh(x / (2 + x)).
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
  const F32 finite =
      fma(power, splat(0.693147181F), log_one_plus(as_float((bits & 0x7FFFFF) + kRootHalf) - 1.0F));
  const F32 positive = x < kInfinity ? finite : x;
  return x > 0.0F ? positive : x == 0.0F ? splat(-kInfinity) : splat(__builtin_nanf(""));
}

MARQUET_INLINE F32 softplus(F32 x) { return max(F32{}, x) + log_one_plus(decay(-abs(x))); }

// sin(x + shift * pi), for a shift of 0 or 1/2.
MARQUET_INLINE F32 shifted_sin(F32 x, float shift) {
  // Up to here, the products with the first two parts of pi are exact.
  constexpr float kLargest = 4096;
  if (reduce_max(abs(x) <= kLargest ? F32{} : splat(1)) > 0) {
    for (int i = 0; i < kLanes; ++i) x[i] = shift == 0 ? __builtin_sinf(x[i]) : __builtin_cosf(x[i]);
    return x;
  }
  const F32 turns = round(fma(x, splat(0.318309886F), splat(shift)));
  const F32 back = shift - turns;
  const F32 rest =
      fma(back, splat(1.509957990e-7F), fma(back, splat(9.675025940e-4F), fma(back, splat(3.140625F), x)));
  const F32 value = rest * polynomial(rest * rest, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880,
                                      -1.0F / 39916800);
  return (to_int(turns) & 1) != 0 ? -value : value;
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
