#pragma once

// Vectors that go through a formula in step. A long chain of dependent operations on one vector fills the
// core's scheduler before the next vector's can start; four chains side by side run about twice as fast.

#include "backends/cpu/microkernels/simd.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

inline constexpr int kSeveral = 4;

// Locals of this type are not const, since GCC then keeps them in memory, which is several times slower.
struct Several {
  F32 parts[kSeveral];
};

MARQUET_INLINE F32 part_of(const Several& several, int index) { return several.parts[index]; }
MARQUET_INLINE F32 part_of(F32 vector, int) { return vector; }
MARQUET_INLINE F32 part_of(float number, int) { return splat(number); }

// Without this, the compiler would put each vector's operations together again.
MARQUET_INLINE void keep_order([[maybe_unused]] F32& value) {
#if defined(__x86_64__) && !defined(MARQUET_EMULATE_ISA)
  asm volatile("" : "+v"(value));
#endif
}

// `function` of F32s, on arguments that may also be floats or Several. The result is Several if one of them
// is.
template <class Function, class... Arguments>
MARQUET_INLINE auto in_step(Function function, const Arguments&... arguments) {
  if constexpr ((__is_same(Arguments, Several) || ...)) {
    Several result;
    MARQUET_UNROLL
    for (int i = 0; i < kSeveral; ++i) {
      result.parts[i] = function(part_of(arguments, i)...);
      keep_order(result.parts[i]);
    }
    return result;
  } else {
    return function(part_of(arguments, 0)...);
  }
}

MARQUET_INLINE auto plus(const auto& a, const auto& b) {
  return in_step([](F32 x, F32 y) MARQUET_INLINE_LAMBDA { return x + y; }, a, b);
}
MARQUET_INLINE auto minus(const auto& a, const auto& b) {
  return in_step([](F32 x, F32 y) MARQUET_INLINE_LAMBDA { return x - y; }, a, b);
}
MARQUET_INLINE auto times(const auto& a, const auto& b) {
  return in_step([](F32 x, F32 y) MARQUET_INLINE_LAMBDA { return x * y; }, a, b);
}
MARQUET_INLINE auto over(const auto& a, const auto& b) {
  return in_step([](F32 x, F32 y) MARQUET_INLINE_LAMBDA { return x / y; }, a, b);
}
MARQUET_INLINE auto times_plus(const auto& a, const auto& b, const auto& c) {
  return in_step([](F32 x, F32 y, F32 z) MARQUET_INLINE_LAMBDA { return fma(x, y, z); }, a, b, c);
}
MARQUET_INLINE auto within(const auto& a, const auto& low, const auto& high) {
  return in_step([](F32 x, F32 y, F32 z) MARQUET_INLINE_LAMBDA { return clamp(x, y, z); }, a, low, high);
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
