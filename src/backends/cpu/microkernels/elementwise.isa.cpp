#include "backends/cpu/microkernels/elementwise.hpp"

#include "backends/cpu/microkernels/map_rows.hpp"
#include "backends/cpu/microkernels/simd_trigonometry.hpp"
#include "graph/op_code.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

// As exp(), to the bit. Where all results are normal, their powers of two are just added to their exponents.
template <class V>
MARQUET_INLINE V exp_in_step(V x) {
  I32 is_moderate = I32{} - 1;
  MARQUET_UNROLL
  for (int i = 0; i < kSeveral; ++i) is_moderate &= abs(part_of(x, i)) <= 86.0F;
  if (reduce_max(to_float(is_moderate)) == 0)
    return in_step([](F32 part) MARQUET_INLINE_LAMBDA { return exp(part); }, x);
  constexpr float kRounder = 0x1.8p23F;
  V rounded = times_plus(x, kLog2E, kRounder);
  V power = minus(rounded, kRounder);
  V rest = times_plus(power, -kLn2Low, times_plus(power, -kLn2High, x));
  return in_step([](F32 value, F32 whole)
                     MARQUET_INLINE_LAMBDA { return as_float(as_int(value) + (as_int(whole) << 23)); },
                 polynomial(rest, 1.0F, 1.0F, 0.4999923058F, 0.1666711511F, 0.0418902911F, 0.0083125179F),
                 rounded);
}

// `Function` takes kInputs vectors, or one vector and the two attributes. With kSeveral for kUnroll, it takes
// Several too, which hides the latency of a long polynomial.
template <int kInputs = 1, int kUnroll = 1, class Function>
constexpr ElementwiseFunction entry(Op op, int cost, Function, const char* alpha = nullptr,
                                    const char* beta = nullptr) {
  const auto map = [](const Mapping& mapping) {
    if constexpr (requires { Function{}(F32{}, 0.0F, 0.0F); }) {
      map_rows<1, kUnroll>(mapping, [given = mapping.activation](auto x) MARQUET_INLINE_LAMBDA {
        return Function{}(x, given.alpha, given.beta);
      });
    } else {
      map_rows<kInputs, kUnroll>(mapping, Function{});
    }
  };
  return {.op = op, .map = map, .cost = cost, .alpha = alpha, .beta = beta};
}

// A line here is all that this backend needs for another elementwise operator.
// clang-format off
constexpr ElementwiseFunction kFunctions[] = {
    entry(Op::kAbs, 1, [](F32 x) { return abs(x); }),
    entry(Op::kNeg, 1, [](F32 x) { return -x; }),
    entry(Op::kSign, 1, [](F32 x) { return x > 0.0F ? splat(1) : x < 0.0F ? splat(-1) : x; }),
    entry(Op::kFloor, 1, [](F32 x) { return floor(x); }),
    entry(Op::kCeil, 1, [](F32 x) { return -floor(-x); }),
    entry(Op::kRound, 1, [](F32 x) { return round(x); }),
    entry(Op::kSqrt, 1, [](F32 x) { return sqrt(x); }),
    entry(Op::kRsqrt, 1, [](F32 x) { return 1.0F / sqrt(x); }),
    entry(Op::kReciprocal, 1, [](F32 x) { return 1.0F / x; }),
    entry(Op::kThresholdedRelu, 1, [](F32 x, float alpha, float) { return x > alpha ? x : F32{}; }, "alpha"),
    entry<1, kSeveral>(Op::kExp, kTranscendental, [](auto x) MARQUET_INLINE_LAMBDA { return exp_in_step(x); }),
    entry(Op::kLog, kTranscendental, [](F32 x) MARQUET_INLINE_LAMBDA { return log(x); }),
    entry<1, kSeveral>(Op::kSin, kTranscendental, [](auto x) MARQUET_INLINE_LAMBDA { return shifted_sin(x, 0); }),
    entry<1, kSeveral>(Op::kCos, kTranscendental, [](auto x) MARQUET_INLINE_LAMBDA { return shifted_sin(x, 1); }),
    entry(Op::kTan, 2 * kTranscendental, [](F32 x) MARQUET_INLINE_LAMBDA { return shifted_sin(x, 0) / shifted_sin(x, 1); }),
    entry<1, kSeveral>(Op::kAsin, kTranscendental, [](auto x) MARQUET_INLINE_LAMBDA { return asin(x); }),
    entry<1, kSeveral>(Op::kAcos, kTranscendental, [](auto x) MARQUET_INLINE_LAMBDA { return acos(x); }),
    entry<1, kSeveral>(Op::kAtan, kTranscendental, [](auto x) MARQUET_INLINE_LAMBDA { return atan(x); }),
    entry(Op::kSinh, kTranscendental, [](F32 x) MARQUET_INLINE_LAMBDA { return sinh(x); }),
    entry(Op::kCosh, kTranscendental, [](F32 x) MARQUET_INLINE_LAMBDA { return cosh(x); }),
    entry(Op::kAsinh, 2 * kTranscendental, [](F32 x) { return asinh(x); }),
    entry(Op::kAcosh, 2 * kTranscendental, [](F32 x) { return acosh(x); }),
    entry(Op::kAtanh, 2 * kTranscendental, [](F32 x) { return atanh(x); }),
    entry(Op::kExpm1, kTranscendental, [](F32 x) MARQUET_INLINE_LAMBDA { return expm1(x); }),
    entry(Op::kLog1p, kTranscendental, [](F32 x) { return log1p_of_any(x); }),
    entry<1, kSeveral>(Op::kErf, kTranscendental, [](auto x) MARQUET_INLINE_LAMBDA { return erf(x); }),
    entry(Op::kSoftplus, kTranscendental, [](F32 x) MARQUET_INLINE_LAMBDA { return softplus(x); }),
    entry(Op::kSoftsign, kTranscendental, [](F32 x) { return x / (1.0F + abs(x)); }),
    entry(Op::kElu, kTranscendental, [](F32 x, float alpha, float) MARQUET_INLINE_LAMBDA {
      return x > 0.0F ? x : decay_minus_one(x) * alpha;
    }, "alpha"),
    entry(Op::kCelu, kTranscendental, [](F32 x, float alpha, float) MARQUET_INLINE_LAMBDA {
      return x < 0.0F ? expm1(x / alpha) * alpha : x;
    }, "alpha"),
    entry(Op::kSelu, kTranscendental, [](F32 x, float alpha, float gamma) MARQUET_INLINE_LAMBDA {
      return x > 0.0F ? x * gamma : decay_minus_one(x) * (gamma * alpha);
    }, "alpha", "gamma"),
    entry<1, kSeveral>(Op::kSwish, kTranscendental, [](auto x, float alpha, float) MARQUET_INLINE_LAMBDA {
      return times(x, sigmoid(times(x, alpha)));
    }, "alpha"),
    entry(Op::kMish, kTranscendental, [](F32 x) MARQUET_INLINE_LAMBDA {
      // tanh(ln(1 + e)) is n / (n + 2), where n = e * (e + 2).
      const F32 growth = exp(min(splat(20), x));
      const F32 above = growth * (growth + 2.0F);
      return x * (above / (above + 2.0F));
    }),
    entry<2>(Op::kPRelu, 1, [](F32 a, F32 b) { return leaky_relu(a, b); }),
    entry<2>(Op::kFloorDiv, 1, [](F32 a, F32 b) { return floor(a / b); }),
    entry<2>(Op::kAtan2, kTranscendental, [](F32 y, F32 x) { return atan2(y, x); }),
};
// clang-format on

const ElementwiseFunction* function_of(Op op) {
  for (const ElementwiseFunction& function : kFunctions) {
    if (function.op == op) return &function;
  }
  return nullptr;
}

void map(const Mapping& mapping) {
  const auto binary = [&](auto function) { map_rows<2, 1>(mapping, function); };
  const auto arithmetic = [&](auto function) { map_rows<2, 4>(mapping, function); };
  switch (mapping.operation) {
    case Operation::kActivate:
      return with_activation(mapping.activation,
                             [&](auto function) { map_rows<1, kSeveral>(mapping, function); });
    case Operation::kAdd:
      return arithmetic([](F32 a, F32 b) { return a + b; });
    case Operation::kSubtract:
      return arithmetic([](F32 a, F32 b) { return a - b; });
    case Operation::kMultiply:
      return arithmetic([](F32 a, F32 b) { return a * b; });
    case Operation::kDivide:
      return binary([](F32 a, F32 b) { return a / b; });
    case Operation::kMin:
      return binary([](F32 a, F32 b) { return min_or_nan(a, b); });
    case Operation::kMax:
      return binary([](F32 a, F32 b) { return max_or_nan(a, b); });
    case Operation::kMultiplyAdd:
      return map_rows<3, 4>(mapping, [](F32 a, F32 b, F32 c) { return a * b + c; });
    case Operation::kSelect:
      return map_rows<3, 1>(mapping, [](F32 condition, F32 a, F32 b) { return condition != 0.0F ? a : b; });
  }
}

void rotate(const Rotation& given) {
  const Rotation job = given;
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* x = job.x.data + row * job.x.stride;
    float* y = job.y.data + row * job.y.stride;
    for (int64_t at = 0; at < job.pairs; at += kLanes) {
      const int64_t count = job.pairs - at < kLanes ? job.pairs - at : kLanes;
      const int64_t in_first = !job.interleaved ? count : 2 * count < kLanes ? 2 * count : kLanes;
      const int64_t first = job.interleaved ? 2 * at : at;
      const int64_t second = first + (job.interleaved ? in_first : job.pairs);
      const F32 a = load(x + first, Tail(in_first));
      const F32 b = load(x + second, Tail(2 * count - in_first));
      const F32 real = job.interleaved ? even_lanes(a, b) : a;
      const F32 imaginary = job.interleaved ? odd_lanes(a, b) : b;
      const F32 cosine = load(job.cosines + at, Tail(count));
      const F32 sine = load(job.sines + at, Tail(count));
      const F32 u = real * cosine - imaginary * sine;
      const F32 v = real * sine + imaginary * cosine;
      store(y + first, job.interleaved ? zip_low(u, v) : u, Tail(in_first));
      store(y + second, job.interleaved ? zip_high(u, v) : v, Tail(2 * count - in_first));
    }
    for_each_vector(job.columns - 2 * job.pairs, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
      store(y + 2 * job.pairs + at, load(x + 2 * job.pairs + at, lanes), lanes);
    });
  }
}

template <int kCount>
struct Bytes {
  uint8_t at[kCount];
};

void from_uint8(const void* from, int64_t stride, Rows<float> to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t* __restrict bytes = static_cast<const uint8_t*>(from) + row * stride;
    float* __restrict floats = to.data + row * to.stride;
    // The compiler turns a loop of a fixed length into vectors.
    constexpr int kConverted = 32;
    int64_t first = 0;
    for (; first + kConverted <= columns; first += kConverted) {
      const auto given = load_as<Bytes<kConverted>>(bytes + first);
      for (int i = 0; i < kConverted; ++i) floats[first + i] = given.at[i];
    }
    for (; first < columns; ++first) floats[first] = bytes[first];
  }
}

#if defined(__AVX2__) || defined(__aarch64__)
// Eight at a time, which is what all these sets have.
constexpr int kHalves = 8;

MARQUET_INLINE void convert_halves(const uint16_t* from, float* to) {
#if defined(__aarch64__)
  for (int i = 0; i < kHalves; i += kLanes)
    store(to + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from + i))));
#else
  _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#endif
}

MARQUET_INLINE void convert_halves(const float* from, uint16_t* to) {
#if defined(__aarch64__)
  for (int i = 0; i < kHalves; i += kLanes)
    vst1_u16(to + i, vreinterpret_u16_f16(vcvt_f16_f32(load(from + i))));
#else
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
#endif
}

template <class From, class To>
MARQUET_INLINE void convert_halves(Rows<const From> from, Rows<To> to, int64_t rows, int64_t columns) {
  for (; rows > 0; --rows, from.data += from.stride, to.data += to.stride) {
    int64_t first = 0;
    for (; first + kHalves <= columns; first += kHalves) convert_halves(from.data + first, to.data + first);
    if (first == columns) continue;
    From given[kHalves] = {};
    To converted[kHalves];
    __builtin_memcpy(given, from.data + first, (columns - first) * sizeof(From));
    convert_halves(given, converted);
    __builtin_memcpy(to.data + first, converted, (columns - first) * sizeof(To));
  }
}

void from_float16(const void* from, int64_t stride, Rows<float> to, int64_t rows, int64_t columns) {
  convert_halves(Rows<const uint16_t>{static_cast<const uint16_t*>(from), stride}, to, rows, columns);
}

void to_float16(Rows<const float> from, void* to, int64_t stride, int64_t rows, int64_t columns) {
  convert_halves(from, Rows<uint16_t>{static_cast<uint16_t*>(to), stride}, rows, columns);
}
#else
constexpr Widening* from_float16 = nullptr;
constexpr Narrowing* to_float16 = nullptr;
#endif

}  // namespace

MARQUET_KERNEL_TABLE(ElementwiseKernels) = {kIsa,   kLanes,     map,          function_of,
                                            rotate, from_uint8, from_float16, to_float16};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
