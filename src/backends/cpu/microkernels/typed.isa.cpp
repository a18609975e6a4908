#include "backends/cpu/microkernels/typed.hpp"

#include "backends/cpu/microkernels/double_math.hpp"
#include "backends/cpu/microkernels/typed_division.hpp"
#include "graph/op_code.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

constexpr double kInfinite = __builtin_inf();

// clang-format off
// Integers are unsigned here, so that they wrap.
template <class T> MARQUET_INLINE T add(T a, T b) { return a + b; }
template <class T> MARQUET_INLINE T subtract(T a, T b) { return a - b; }
template <class T> MARQUET_INLINE T multiply(T a, T b) { return a * b; }
template <class T> MARQUET_INLINE T bits_and(T a, T b) { return a & b; }
template <class T> MARQUET_INLINE T bits_or(T a, T b) { return a | b; }
template <class T> MARQUET_INLINE T bits_xor(T a, T b) { return a ^ b; }
template <class T> MARQUET_INLINE T shift_left(T a, T by) { return (a << (by % (8 * sizeof(T)))) & (by < 8 * sizeof(T) ? ~T{0} : 0); }

template <class T> MARQUET_INLINE Truth equal(T a, T b) { return truth_of(a == b); }
template <class T> MARQUET_INLINE Truth less(T a, T b) { return truth_of(a < b); }
template <class T> MARQUET_INLINE Truth less_or_equal(T a, T b) { return truth_of(a <= b); }
template <class T> MARQUET_INLINE Truth is_nan(T x) { return truth_of(__builtin_isunordered(x, x)); }
template <class T> MARQUET_INLINE Truth is_infinite(T x) { return truth_of(size_of(x) == static_cast<T>(kInfinite)); }
template <class T> MARQUET_INLINE T choose(Truth flag, T a, T b) { return flag != Truth::kFalse ? a : b; }
// clang-format on

MARQUET_INLINE uint8_t bit_of(Truth flag) {
  const auto byte = static_cast<uint8_t>(flag);
  return byte < 1 ? byte : 1;
}
MARQUET_INLINE Truth both(Truth a, Truth b) { return static_cast<Truth>(bit_of(a) & bit_of(b)); }
MARQUET_INLINE Truth either(Truth a, Truth b) { return static_cast<Truth>(bit_of(a) | bit_of(b)); }
MARQUET_INLINE Truth differ(Truth a, Truth b) { return static_cast<Truth>(bit_of(a) ^ bit_of(b)); }
MARQUET_INLINE Truth agree(Truth a, Truth b) { return static_cast<Truth>(bit_of(a) ^ bit_of(b) ^ 1); }

template <class T>
MARQUET_INLINE T shift_right(T a, T by) {
  constexpr WordFor<T> kLast = 8 * sizeof(T) - 1;
  const auto places = static_cast<WordFor<T>>(by);
  if constexpr (std::is_signed_v<T>) return a >> (places < kLast ? places : kLast);
  return (a >> (places & kLast)) & (places <= kLast ? ~T{0} : 0);
}

// A NaN on either side comes through.
template <class T>
MARQUET_INLINE T larger(T a, T b) {
  const T most = a > b ? a : b;
  if constexpr (std::is_floating_point_v<T>) return __builtin_isunordered(a, a) ? a : most;
  return most;
}
template <class T>
MARQUET_INLINE T smaller(T a, T b) {
  const T least = a < b ? a : b;
  if constexpr (std::is_floating_point_v<T>) return __builtin_isunordered(a, a) ? a : least;
  return least;
}
template <class T>
MARQUET_INLINE T clip(T x, T low, T high) {
  x = x < low ? low : x;
  return high < x ? high : x;
}

template <class T>
MARQUET_INLINE T absolute(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return size_of(x);
  } else {
    return magnitude_of(x);
  }
}
template <class T>
MARQUET_INLINE T sign(T x) {
  if constexpr (!std::is_floating_point_v<T>) return clip<T>(x, -1, 1);
  const T lowered = x < 0 ? -1 : x;
  return x > 0 ? 1 : lowered;
}
template <class T>
MARQUET_INLINE T sloped(T x, T slope) {
  using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T, WordFor<T>>;
  const T product = static_cast<Wrapping>(x) * static_cast<Wrapping>(slope);
  return x < 0 ? product : x;
}

// What a float16's bits show without widening it.
constexpr int16_t kHalfInfinity = 0x7C00;
MARQUET_INLINE int16_t half_size(int16_t x) { return static_cast<int16_t>(x & INT16_MAX); }
MARQUET_INLINE int16_t half_negated(int16_t x) { return static_cast<int16_t>(x ^ INT16_MIN); }
MARQUET_INLINE Truth half_is_nan(int16_t x) { return truth_of(half_size(x) > kHalfInfinity); }
MARQUET_INLINE Truth half_is_infinite(int16_t x) { return truth_of(half_size(x) == kHalfInfinity); }
MARQUET_INLINE int16_t half_sign(int16_t x) {
  const auto unit = static_cast<int16_t>((x & INT16_MIN) | 0x3C00);
  return static_cast<uint16_t>(half_size(x) - 1) < kHalfInfinity ? unit : x;
}

MARQUET_INLINE double negated(double x) { return -x; }
MARQUET_INLINE double quotient(double a, double b) { return a / b; }
MARQUET_INLINE double floor_quotient(double a, double b) { return __builtin_floor(a / b); }
MARQUET_INLINE double floor_of(double x) { return __builtin_floor(x); }
MARQUET_INLINE double ceiling_of(double x) { return __builtin_ceil(x); }
MARQUET_INLINE double nearest(double x) { return __builtin_rint(x); }
MARQUET_INLINE double root(double x) { return __builtin_sqrt(x); }
MARQUET_INLINE double reciprocal(double x) { return 1 / x; }
MARQUET_INLINE double reciprocal_root(double x) { return 1 / __builtin_sqrt(x); }

MARQUET_INLINE uint64_t is_not_normal(double x) {
  return (x >= 0x1p-1022 ? uint64_t{0} : 1) | (x < kInfinite ? uint64_t{0} : 1);
}
MARQUET_INLINE uint64_t is_large_angle(double x) {
  return size_of(x) <= doubles::kLargestAngle ? uint64_t{0} : 1;
}
MARQUET_INLINE double any_log(double x) { return __builtin_log(x); }
MARQUET_INLINE double any_sin(double x) { return __builtin_sin(x); }
MARQUET_INLINE double any_cos(double x) { return __builtin_cos(x); }

// Mod of floats. With kFloors, it has the sign of the divisor.
template <class T, bool kFloors>
struct Modulus {
  static MARQUET_INLINE T with_sign(T rest, T a, T b) {
    const auto signed_as = [](T size, T other) MARQUET_INLINE_LAMBDA {
      constexpr WordFor<T> kSign = WordFor<T>{1} << (8 * sizeof(T) - 1);
      return bits_as<T>((bits_as<WordFor<T>>(size) & ~kSign) | (bits_as<WordFor<T>>(other) & kSign));
    };
    if constexpr (!kFloors) return signed_as(rest, a);
    const T flipped = signed_as(rest, a) == signed_as(rest, b) ? rest : size_of(b) - rest;
    return signed_as(flipped, b);
  }

  // Exact: the whole quotient is right or one too large, and the fused product is not rounded.
  static MARQUET_INLINE T usual(T a, T b) {
    T rest = 0;
    if constexpr (sizeof(T) == 4) {
      rest = __builtin_fmaf(-__builtin_truncf(size_of(a / b)), size_of(b), size_of(a));
    } else {
      rest = __builtin_fma(-__builtin_trunc(size_of(a / b)), size_of(b), size_of(a));
    }
    return with_sign(rest + (rest < 0 ? size_of(b) : 0), a, b);
  }
  static MARQUET_INLINE WordFor<T> is_unusual(T a, T b) {
    constexpr T kLargestQuotient = sizeof(T) == 4 ? 0x1p22 : 0x1p51;
    return (size_of(a) < size_of(b) * kLargestQuotient ? WordFor<T>{0} : 1) |
           (size_of(b) < static_cast<T>(kInfinite) ? WordFor<T>{0} : 1);
  }
  static MARQUET_INLINE T general(T a, T b) {
    return with_sign(size_of(static_cast<T>(__builtin_fmod(a, b))), a, b);
  }

  static constexpr TypedFunction function() {
    if constexpr (doubles::kHasFma) {
      return guarded<usual, is_unusual, general>(4);
    } else {
      return one_by_one<general>(40);
    }
  }
};

template <class T>
MARQUET_INLINE T any_power(T base, T exponent) {
  return static_cast<T>(__builtin_pow(base, exponent));
}
MARQUET_INLINE uint32_t is_unusual_power(float base, float exponent) {
  return (size_of(base) < kInfinity ? 0U : 1U) | (size_of(exponent) < 0x1p31F ? 0U : 1U);
}

// In doubles, which keep the precision that the product with a large exponent needs. Each stage is a loop of
// its own, since a core overlaps the turns of short loops better.
void float_power(const TypedRun& run) {
  Signature<float, float, float>::for_each_block(run, [](int64_t count, float* to, const float* x,
                                                         const float* y) {
    uint32_t unusual = 0;
    MARQUET_FOR_BLOCK(i) unusual |= is_unusual_power(x[i], y[i]);
    if (unusual != 0) {
      for (int64_t i = 0; i < count; ++i) to[i] = any_power(x[i], y[i]);
      return;
    }
    double logarithms[kBlockElements];
    float sizes[kBlockElements];
    MARQUET_FOR_BLOCK(i) {
      const double size = size_of(x[i]);
      logarithms[i] = (doubles::log_of_normal<6>(size) + (size == 0 ? -1e200 : 0)) * y[i];
    }
    MARQUET_FOR_BLOCK(i) {
      sizes[i] = static_cast<float>(doubles::exp_of_moderate<7>(doubles::clamp(logarithms[i], -200, 200)));
    }
    MARQUET_FOR_BLOCK(i) {
      const auto whole = static_cast<int32_t>(y[i]);
      const uint32_t flip = bits_as<uint32_t>(x[i]) & static_cast<uint32_t>(whole) << 31;
      const uint32_t undefined = x[i] < 0 ? 0x7FC00000 : 0;
      to[i] = bits_as<float>(bits_as<uint32_t>(sizes[i]) |
                             (static_cast<float>(whole) == y[i] ? flip : undefined));
    }
  });
}

void integer_power(const TypedRun& run) {
  using Loops = Signature<int64_t, int64_t, int64_t>;
  Loops::for_each_block(run, [&](int64_t count, int64_t* to, const int64_t* x, const int64_t* y) {
    for (int64_t i = 0; i < count; ++i) {
      if (y[i] < 0 && x[i] == 0) *run.divides_by_zero = true;
      uint64_t result = y[i] >= 0 || magnitude_of(x[i]) == 1 ? 1 : 0;
      uint64_t factor = x[i];
      for (uint64_t bits = magnitude_of(y[i]); bits != 0; bits >>= 1, factor *= factor)
        result *= (bits & 1) != 0 ? factor : 1;
      to[i] = static_cast<int64_t>(result);
    }
  });
}

struct Entry {
  Op op;
  DType dtype;
  DType also;  // Another type with the same function of its bits.
  bool variant;
  TypedFunction function;
};

template <class T>
constexpr Entry on(Op op, TypedFunction function, bool variant = false) {
  return {op, dtype_for<T>(), dtype_for<T>(), variant, function};
}
template <class T>
constexpr Entry on_either_sign(Op op, TypedFunction function, bool variant = false) {
  return {op, dtype_for<T>(), dtype_for<std::make_signed_t<T>>(), variant, function};
}

template <class T>
constexpr Entry kWrapping[] = {
    on_either_sign<T>(Op::kAdd, in_vectors<add<T>>()),
    on_either_sign<T>(Op::kSub, in_vectors<subtract<T>>()),
    on_either_sign<T>(Op::kMul, in_vectors<multiply<T>>()),
    on_either_sign<T>(Op::kBitwiseAnd, in_vectors<bits_and<T>>()),
    on_either_sign<T>(Op::kBitwiseOr, in_vectors<bits_or<T>>()),
    on_either_sign<T>(Op::kBitwiseXor, in_vectors<bits_xor<T>>()),
    on_either_sign<T>(Op::kEqual, in_vectors<equal<T>>()),
};

template <class T>
constexpr Entry kOrdered[] = {
    on<T>(Op::kLess, in_vectors<less<T>>()),   on<T>(Op::kLessOrEqual, in_vectors<less_or_equal<T>>()),
    on<T>(Op::kMin, in_vectors<smaller<T>>()), on<T>(Op::kMax, in_vectors<larger<T>>()),
    on<T>(Op::kClip, in_vectors<clip<T>>()),
};

template <class T>
constexpr Entry kSigned[] = {
    on<T>(Op::kAbs, in_vectors<absolute<T>>()),
    on<T>(Op::kSign, in_vectors<sign<T>>()),
    on<T>(Op::kPRelu, in_vectors<sloped<T>>()),
};

template <class T>
constexpr Entry kWideIntegers[] = {
    on<T>(Op::kDiv, division<Division::kQuotient, T>()),
    on<T>(Op::kFloorDiv, division<std::is_signed_v<T> ? Division::kFloorQuotient : Division::kQuotient, T>()),
    on<T>(Op::kMod, division<std::is_signed_v<T> ? Division::kFloorRemainder : Division::kRemainder, T>()),
    on<T>(Op::kMod, division<Division::kRemainder, T>(), true),
    on<T>(Op::kBitShift, in_vectors<shift_right<T>>()),
};

template <class T>
constexpr Entry kFloats[] = {
    on<T>(Op::kEqual, in_vectors<equal<T>>()),
    on<T>(Op::kIsNaN, in_vectors<is_nan<T>>()),
    on<T>(Op::kIsInf, in_vectors<is_infinite<T>>()),
    on<T>(Op::kMod, Modulus<T, true>::function()),
    on<T>(Op::kMod, Modulus<T, false>::function(), true),
};

// Arithmetic on float32 is in elementwise.isa.cpp.
constexpr Entry kOthers[] = {
    on<Truth>(Op::kAnd, in_vectors<both>()),
    on<Truth>(Op::kOr, in_vectors<either>()),
    on<Truth>(Op::kXor, in_vectors<differ>()),
    on<Truth>(Op::kEqual, in_vectors<agree>()),
    on_either_sign<uint32_t>(Op::kBitShift, in_vectors<shift_left<uint32_t>>(), true),
    on_either_sign<uint64_t>(Op::kBitShift, in_vectors<shift_left<uint64_t>>(), true),
    on<uint32_t>(Op::kBitShift, in_vectors<shift_right<uint32_t>>()),
    on_either_sign<uint64_t>(Op::kPow, Signature<int64_t, int64_t, int64_t>::of(integer_power, 20)),
    on<Half>(Op::kAbs, in_vectors<half_size>()),
    on<Half>(Op::kNeg, in_vectors<half_negated>()),
    on<Half>(Op::kSign, in_vectors<half_sign>()),
    on<Half>(Op::kIsNaN, in_vectors<half_is_nan>()),
    on<Half>(Op::kIsInf, in_vectors<half_is_infinite>()),
    on<float>(Op::kLess, in_vectors<less<float>>()),
    on<float>(Op::kLessOrEqual, in_vectors<less_or_equal<float>>()),
    on<float>(Op::kPow, Signature<float, float, float>::of(float_power, 20)),
    on<double>(Op::kAdd, in_vectors<add<double>>()),
    on<double>(Op::kSub, in_vectors<subtract<double>>()),
    on<double>(Op::kMul, in_vectors<multiply<double>>()),
    on<double>(Op::kDiv, in_vectors<quotient>(3)),
    on<double>(Op::kFloorDiv, in_vectors<floor_quotient>(3)),
    on<double>(Op::kPow, one_by_one<any_power<double>>(100)),
    on<double>(Op::kNeg, in_vectors<negated>()),
    on<double>(Op::kFloor, in_vectors<floor_of>()),
    on<double>(Op::kCeil, in_vectors<ceiling_of>()),
    on<double>(Op::kRound, in_vectors<nearest>()),
    on<double>(Op::kSqrt, in_vectors<root>(5)),
    on<double>(Op::kRsqrt, in_vectors<reciprocal_root>(8)),
    on<double>(Op::kReciprocal, in_vectors<reciprocal>(3)),
    on<double>(Op::kExp, in_vectors<doubles::exp>(12)),
    on<double>(Op::kSigmoid, in_vectors<doubles::sigmoid>(12)),
    on<double>(Op::kTanh, in_vectors<doubles::tanh>(12)),
    on<double>(Op::kErf, in_vectors<doubles::erf>(24)),
    on<double>(Op::kLog, guarded<doubles::log_of_normal<>, is_not_normal, any_log>(12)),
    on<double>(Op::kSin, guarded<doubles::shifted_sin<0>, is_large_angle, any_sin>(12)),
    on<double>(Op::kCos, guarded<doubles::shifted_sin<1>, is_large_angle, any_cos>(12)),
};

const TypedFunction* function_of(Op op, DType dtype, bool variant) {
  const TypedFunction* found = nullptr;
  const auto has = [&](const auto& entries) {
    for (const Entry& entry : entries) {
      if (entry.op == op && (entry.dtype == dtype || entry.also == dtype) && entry.variant == variant)
        found = &entry.function;
    }
    return found != nullptr;
  };
  const auto any_has = [&](const auto&... lists) { return (has(lists) || ...); };
  return any_has(kWrapping<uint64_t>, kWrapping<uint32_t>, kWrapping<uint8_t>, kOthers, kOrdered<int64_t>,
                 kOrdered<int32_t>, kOrdered<uint8_t>, kOrdered<int8_t>, kOrdered<uint64_t>, kOrdered<double>,
                 kSigned<int32_t>, kSigned<int64_t>, kSigned<double>, kWideIntegers<int32_t>,
                 kWideIntegers<int64_t>, kWideIntegers<uint64_t>, kFloats<float>, kFloats<double>)
             ? found
             : nullptr;
}

constexpr TypedFunction kSelections[] = {in_vectors<choose<uint8_t>>(), in_vectors<choose<uint16_t>>(),
                                         in_vectors<choose<uint32_t>>(), in_vectors<choose<uint64_t>>()};

const TypedFunction* select(int64_t bytes) { return &kSelections[__builtin_ctzll(bytes)]; }

}  // namespace

MARQUET_KERNEL_TABLE(TypedKernels) = {kIsa, function_of, select};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
