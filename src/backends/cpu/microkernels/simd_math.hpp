#pragma once

// Transcendental functions and activations on vectors. Each has a small relative error over its whole range,
// tails included (docs/cpu-backend.md has the bounds). NaN gives NaN. The coefficients are minimax fits of
// the relative error. Templates take an F32 or Several.

#include "backend_api/activation.hpp"
#include "backends/cpu/microkernels/simd_several.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

// first + x * (second + x * ...)
template <class V, class... Rest>
MARQUET_INLINE auto polynomial([[maybe_unused]] const V& x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return times_plus(polynomial(x, rest...), x, first);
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

// ln 2 in two parts, the first short enough for its product with an exponent to be exact.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;

// e^x = 2^power * (1 + rest * slope)
struct ExpParts {
  F32 power;
  F32 rest;
  F32 slope;
};

MARQUET_INLINE ExpParts exp_parts(F32 x) {
  constexpr float kRounder = 0x1.8p23F;
  const F32 power = fma(x, splat(1.44269504F), splat(kRounder)) - kRounder;
  const F32 rest = fma(power, splat(-kLn2Low), fma(power, splat(-kLn2High), x));
  return {power, rest, polynomial(rest, 1.0F, 0.4999923058F, 0.1666711511F, 0.0418902911F, 0.0083125179F)};
}

// Zero from about -104 down and infinity from about 88.7 up.
MARQUET_INLINE F32 exp(F32 x) {
  const ExpParts parts = exp_parts(clamp(x, -110.0F, 90.0F));
  return scale_by_power_of_two(fma(parts.rest, parts.slope, splat(1)), parts.power);
}

// 2^t = scale * (1 + rest * slope). Cheaper than exp_parts(), for where the rounding of t doesn't show.
template <class V>
struct PowerParts {
  // For t within [-127, 128], whose ends give a scale of 0 and of infinity.
  MARQUET_INLINE explicit PowerParts(const V& t) {
    constexpr float kBiasedRounder = 0x1.8p23F + 127;
    V rounded = plus(t, kBiasedRounder);
    rest = minus(t, minus(rounded, kBiasedRounder));
    scale = in_step([](F32 x) MARQUET_INLINE_LAMBDA { return as_float(as_int(x) << 23); }, rounded);
    slope = polynomial(rest, 0.6931469776F, 0.2402224208F, 0.0555073374F, 0.0096715127F, 0.0013264727F);
  }

  V scale;
  V rest;
  V slope;
};

inline constexpr float kLog2E = 1.44269504F;

// x / (1 + 2^t)
template <class V>
MARQUET_INLINE V over_one_plus_power(const auto& x, const V& t) {
  PowerParts<V> parts(within(t, -127.0F, 128.0F));
  return over(x, times_plus(times_plus(parts.rest, parts.slope, 1.0F), parts.scale, 1.0F));
}

template <class V>
MARQUET_INLINE V sigmoid(V x) {
  return over_one_plus_power(1.0F, times(x, -kLog2E));
}

template <class V>
MARQUET_INLINE V silu(V x) {
  return over_one_plus_power(x, times(x, -kLog2E));
}

// From e^2x - 1, which keeps its precision near zero.
template <class V>
MARQUET_INLINE V tanh(V x) {
  PowerParts<V> parts(within(times(x, 2 * kLog2E), -30.0F, 30.0F));
  V growth = times_plus(times(parts.rest, parts.slope), parts.scale, minus(parts.scale, 1.0F));
  return over(growth, plus(growth, 2.0F));
}

// The fit passes 1 before the input's limit, so that large inputs give exactly 1.
template <class V>
MARQUET_INLINE V erf(V x) {
  x = within(x, -3.9F, 3.9F);
  V square = times(x, x);
  V above = times(x, polynomial(square, 1.128378867e+00F, 3.114649984e-01F, 6.707369011e-02F,
                                8.440531182e-03F, 3.014652201e-04F));
  V below = polynomial(square, 1.0F, 6.093537153e-01F, 1.626019666e-01F, 2.447410675e-02F, 2.126365525e-03F,
                       1.761713693e-05F);
  return within(over(above, below), -1.0F, 1.0F);
}

// 1 + erf() would cancel below zero, so the normal distribution's tail is computed itself: e^(-x^2 / 2) times
// a rational function of |x|.
template <class V>
MARQUET_INLINE V gelu(V x) {
  constexpr float kEndOfTail = 13.27F;  // Where the power reaches -127, and gives 0.
  V size = in_step([](F32 value) MARQUET_INLINE_LAMBDA { return min(splat(kEndOfTail), abs(value)); }, x);
  V ratio =
      over(times(size, polynomial(size, -0.5F, -3.435855977e-01F, -1.090587616e-01F, -1.459016505e-02F)),
           polynomial(size, 1.0F, 1.485052406e+00F, 9.030569123e-01F, 2.729936514e-01F, 3.658346397e-02F));
  PowerParts<V> parts(times(times(size, size), -0.5F * kLog2E));
  // x - min(x, 0) is max(x, 0), but NaN for minus infinity, as the formula has it.
  return in_step([](F32 value, F32 lost, F32 scale)
                     MARQUET_INLINE_LAMBDA { return fma(lost, scale, value - min(F32{}, value)); },
                 x, times(times_plus(parts.rest, parts.slope, 1.0F), ratio), parts.scale);
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
template <class V>
MARQUET_INLINE V gelu_tanh(V x) {
  return over_one_plus_power(
      x, times(x, polynomial(times(x, x), -1.59576912F * kLog2E, -0.0713548163F * kLog2E)));
}

template <class V>
MARQUET_INLINE V leaky_relu(V x, F32 slope) {
  return in_step([=](F32 value) MARQUET_INLINE_LAMBDA { return value < 0.0F ? value * slope : value; }, x);
}

// The product is rounded first, which makes it exact wherever x / 6 is. A fused one would keep the error of
// 1/6.
template <class V>
MARQUET_INLINE V hard_sigmoid(V x, F32 alpha, F32 beta) {
  return within(plus(times(x, alpha), beta), 0.0F, 1.0F);
}

// Calls `body(f)` once, where `f` maps an F32 or Several to its activation, so the choice stays out of the
// body's loops. The body is compiled once for each kind: keep it small.
template <class Body>
MARQUET_INLINE void with_activation(const Activation& activation, Body body) {
  const F32 alpha = splat(activation.alpha);
  const F32 beta = splat(activation.beta);
  switch (activation.kind) {
    case Activation::Kind::kNone:
      return body([](auto x) MARQUET_INLINE_LAMBDA { return x; });
    case Activation::Kind::kClamp:
      return body([=](auto x) MARQUET_INLINE_LAMBDA { return within(x, alpha, beta); });
    case Activation::Kind::kLeakyRelu:
      return body([=](auto x) MARQUET_INLINE_LAMBDA { return leaky_relu(x, alpha); });
    case Activation::Kind::kSigmoid:
      return body([](auto x) MARQUET_INLINE_LAMBDA { return sigmoid(x); });
    case Activation::Kind::kTanh:
      return body([](auto x) MARQUET_INLINE_LAMBDA { return tanh(x); });
    case Activation::Kind::kSilu:
      return body([](auto x) MARQUET_INLINE_LAMBDA { return silu(x); });
    case Activation::Kind::kHardSigmoid:
      return body([=](auto x) MARQUET_INLINE_LAMBDA { return hard_sigmoid(x, alpha, beta); });
    case Activation::Kind::kHardSwish:
      return body([=](auto x) MARQUET_INLINE_LAMBDA { return times(x, hard_sigmoid(x, alpha, beta)); });
    case Activation::Kind::kGelu:
      return body([](auto x) MARQUET_INLINE_LAMBDA { return gelu(x); });
    case Activation::Kind::kGeluTanh:
      return body([](auto x) MARQUET_INLINE_LAMBDA { return gelu_tanh(x); });
  }
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
