#pragma once

// Transcendental functions and activations on vectors, within about 1e-6 of the true value. NaN gives NaN.
// The coefficients are minimax fits of the relative error.

#include "backends/cpu/kernels/activation.hpp"
#include "backends/cpu/kernels/simd.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

// first + x * (second + x * ...)
template <class... Rest>
MARQUET_INLINE F32 polynomial([[maybe_unused]] F32 x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return fma(polynomial(x, rest...), x, splat(first));
  }
}

// value * 2^power, for a whole power within [-250, 250].
MARQUET_INLINE F32 scale_by_power_of_two(F32 value, F32 power) {
#if defined(__AVX512F__)
  return _mm512_scalef_ps(value, power);
#else
  const I32 whole = to_int(power);
  const I32 half = whole >> 1;
  return value * as_float((half + 127) << 23) * as_float((whole - half + 127) << 23);
#endif
}

// e^x = 2^power * (1 + rest * slope)
struct ExpParts {
  F32 power;
  F32 rest;
  F32 slope;
};

MARQUET_INLINE ExpParts exp_parts(F32 x) {
  constexpr float kRounder = 0x1.8p23F;
  const F32 power = fma(x, splat(1.44269504F), splat(kRounder)) - kRounder;
  // ln 2 in two parts, the first short enough for its product to be exact.
  const F32 rest = fma(power, splat(2.12194440e-4F), fma(power, splat(-0.693359375F), x));
  return {power, rest, polynomial(rest, 1.0F, 0.4999923058F, 0.1666711511F, 0.0418902911F, 0.0083125179F)};
}

// Zero from about -104 down and infinity from about 88.7 up.
MARQUET_INLINE F32 exp(F32 x) {
  const ExpParts parts = exp_parts(clamp(x, -110.0F, 90.0F));
  return scale_by_power_of_two(fma(parts.rest, parts.slope, splat(1)), parts.power);
}

MARQUET_INLINE F32 sigmoid(F32 x) { return 1.0F / (1.0F + exp(-x)); }
MARQUET_INLINE F32 silu(F32 x) { return x / (1.0F + exp(-x)); }

// From e^2x - 1, which keeps its precision near zero.
MARQUET_INLINE F32 tanh(F32 x) {
  const ExpParts parts = exp_parts(clamp(x + x, -20.0F, 20.0F));
  const F32 scale = scale_by_power_of_two(splat(1), parts.power);
  const F32 growth = fma(parts.rest * parts.slope, scale, scale - 1.0F);
  return growth / (growth + 2.0F);
}

// The fit passes 1 before the input's limit, so that large inputs give exactly 1.
MARQUET_INLINE F32 erf(F32 x) {
  x = clamp(x, -3.9F, 3.9F);
  const F32 square = x * x;
  const F32 above = polynomial(square, 1.128378867e+00F, 3.114649984e-01F, 6.707369011e-02F, 8.440531182e-03F,
                               3.014652201e-04F);
  const F32 below = polynomial(square, 1.0F, 6.093537153e-01F, 1.626019666e-01F, 2.447410675e-02F,
                               2.126365525e-03F, 1.761713693e-05F);
  return clamp(x * above / below, -1.0F, 1.0F);
}

MARQUET_INLINE F32 gelu(F32 x) {
  const F32 half = x * 0.5F;
  return fma(half, erf(x * 0.70710678F), half);
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
MARQUET_INLINE F32 gelu_tanh(F32 x) {
  return x / (1.0F + exp(x * polynomial(x * x, -1.59576912F, -0.0713548163F)));
}

MARQUET_INLINE F32 leaky_relu(F32 x, F32 slope) { return x < 0.0F ? x * slope : x; }
MARQUET_INLINE F32 hard_sigmoid(F32 x, F32 alpha, F32 beta) { return clamp(fma(x, alpha, beta), 0.0F, 1.0F); }

// Calls `body(f)` once, where `f` maps an F32 to its activation, so the choice stays out of the body's loops.
// The body is compiled once for each kind: keep it small.
template <class Body>
MARQUET_INLINE void with_activation(const Activation& activation, Body body) {
  const F32 alpha = splat(activation.alpha);
  const F32 beta = splat(activation.beta);
  switch (activation.kind) {
    case Activation::Kind::kNone:
      return body([](F32 x) MARQUET_INLINE_LAMBDA { return x; });
    case Activation::Kind::kClamp:
      return body([=](F32 x) MARQUET_INLINE_LAMBDA { return clamp(x, alpha, beta); });
    case Activation::Kind::kLeakyRelu:
      return body([=](F32 x) MARQUET_INLINE_LAMBDA { return leaky_relu(x, alpha); });
    case Activation::Kind::kSigmoid:
      return body([](F32 x) MARQUET_INLINE_LAMBDA { return sigmoid(x); });
    case Activation::Kind::kTanh:
      return body([](F32 x) MARQUET_INLINE_LAMBDA { return tanh(x); });
    case Activation::Kind::kSilu:
      return body([](F32 x) MARQUET_INLINE_LAMBDA { return silu(x); });
    case Activation::Kind::kHardSigmoid:
      return body([=](F32 x) MARQUET_INLINE_LAMBDA { return hard_sigmoid(x, alpha, beta); });
    case Activation::Kind::kHardSwish:
      return body([=](F32 x) MARQUET_INLINE_LAMBDA { return x * hard_sigmoid(x, alpha, beta); });
    case Activation::Kind::kGelu:
      return body([](F32 x) MARQUET_INLINE_LAMBDA { return gelu(x); });
    case Activation::Kind::kGeluTanh:
      return body([](F32 x) MARQUET_INLINE_LAMBDA { return gelu_tanh(x); });
  }
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
