#include "backends/cpu/microkernels/conversion.hpp"

#include <limits>

#include "backends/cpu/microkernels/typed_loops.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

// Towards zero. What is out of range saturates, and NaN gives 0.
template <class To, class From>
MARQUET_INLINE To truncated(From x) {
  constexpr To kHighest = std::numeric_limits<To>::max();
  constexpr auto kLow = static_cast<From>(std::numeric_limits<To>::min());
  constexpr auto kHigh = static_cast<From>(kHighest);  // One more, if From can't hold it.
  if constexpr (sizeof(To) < sizeof(From)) {
    if constexpr (std::is_signed_v<To>) x = __builtin_isunordered(x, x) ? 0 : x;
    x = x > kLow ? x : kLow;
    x = x < kHigh ? x : kHigh;
    return static_cast<To>(static_cast<std::conditional_t<sizeof(To) < 4, int32_t, To>>(x));
  } else {
    From inside = x < kHigh ? x : 0;
    inside = inside > kLow ? inside : kLow;
    return static_cast<To>(inside) | (x >= kHigh ? kHighest : 0);
  }
}

MARQUET_INLINE BrainFloat narrowed_to_brain(float x) {
  const auto bits = bits_as<uint32_t>(x);
  const uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
  return static_cast<BrainFloat>((__builtin_isunordered(x, x) ? (bits & 0x80000000) | 0x7FC00000 : rounded) >>
                                 16);
}

template <class From, class To>
MARQUET_INLINE To cast(From x) {
  if constexpr (std::is_same_v<To, Truth>) {
    return truth_of(x != 0);
  } else if constexpr (std::is_same_v<From, Truth>) {
    const auto byte = static_cast<uint8_t>(x);
    return static_cast<To>(byte < 1 ? byte : uint8_t{1});
  } else if constexpr (std::is_same_v<From, BrainFloat>) {
    return bits_as<float>(static_cast<uint32_t>(x) << 16);
  } else if constexpr (std::is_same_v<To, BrainFloat>) {
    return narrowed_to_brain(x);
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    return truncated<To>(x);
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse)
  }
}

// x86 converts vectors between floats and 32-bit integers only.
template <class From, class To>
MARQUET_INLINE To cast_through_int32(From x) {
  return static_cast<To>(static_cast<int32_t>(x));
}
template <class From>
MARQUET_INLINE WordFor<From> is_large(From x) {
  if constexpr (std::is_integral_v<From>) {
    return beyond_int32(x);
  } else {
    return size_of(x) < static_cast<From>(INT32_MAX) ? WordFor<From>{0} : 1;
  }
}

#if defined(__F16C__) || defined(__aarch64__)
MARQUET_INLINE void convert_halves(const Half* from, float* to) {
#if defined(__aarch64__)
  store(to, vcvt_f32_f16(load_as<float16x4_t>(from)));
#else
  store(to, _mm256_cvtph_ps(load_as<__m128i>(from)));
#endif
}

MARQUET_INLINE void convert_halves(const float* from, Half* to) {
#if defined(__aarch64__)
  store_as(to, vcvt_f16_f32(load(from)));
#else
  store_as(to, _mm256_cvtps_ph(load(from), _MM_FROUND_TO_NEAREST_INT));
#endif
}
#else
MARQUET_INLINE float convert_half(Half half) {
  const auto bits = static_cast<uint32_t>(half);
  const uint32_t shifted = (bits & 0x7FFF) << 13;
  const uint32_t normal = shifted + (shifted >= 0x0F800000 ? 0x70000000 : 0x38000000);
  const auto subnormal = bits_as<uint32_t>(bits_as<float>(shifted + 0x38800000) - 0x1p-14F);
  return bits_as<float>((shifted < 0x00800000 ? subnormal : normal) | (bits & 0x8000) << 16);
}

MARQUET_INLINE Half convert_half(float x) {
  const auto bits = bits_as<int32_t>(size_of(x));
  const auto normal = static_cast<int32_t>((bits - 0x38000000U + 0xFFF + (bits >> 13 & 1)) >> 13);
  // The last place of a small number's sum with 0.5 is that of a subnormal float16.
  const int32_t subnormal = bits_as<int32_t>(size_of(x) + 0.5F) - bits_as<int32_t>(0.5F);
  const int32_t finite = bits < 0x38800000 ? subnormal : normal;
  const int32_t special = bits > 0x7F800000 ? 0x7E00 : 0x7C00;
  return static_cast<Half>((bits < 0x47800000 ? finite : special) | (bits_as<uint32_t>(x) >> 16 & 0x8000));
}
#endif

// Keeps a float32's precision, and sets its last bit if that loses any. Rounding to float16 from there gives
// what rounding at once would.
MARQUET_INLINE float rounded_to_odd(double x) {
  constexpr uint64_t kLost = (uint64_t{1} << 29) - 1;
  const auto bits = bits_as<uint64_t>(x);
  return static_cast<float>(bits_as<double>((bits | ((bits & kLost) + kLost)) & ~kLost));
}

template <class From, class To>
MARQUET_INLINE void convert_block(const From* from, To* to) {
  if constexpr (std::is_same_v<From, double>) {
    float floats[kBlockElements];
    MARQUET_FOR_BLOCK(i) floats[i] = rounded_to_odd(from[i]);
    convert_block(floats, to);
  } else {
#if defined(__F16C__) || defined(__aarch64__)
    MARQUET_UNROLL
    for (int i = 0; i < kBlockElements; i += kLanes) convert_halves(from + i, to + i);
#else
    MARQUET_FOR_BLOCK(i) to[i] = convert_half(from[i]);
#endif
  }
}

template <class From, class To>
void cast_halves(const TypedRun& run) {
  Signature<To, From>::for_each_block(
      run, [](int64_t, To* to, const From* from) MARQUET_INLINE_LAMBDA { convert_block(from, to); });
}

#if defined(__AVX2__)
// The compiler doesn't find these instructions, which saturate, or widen as they load.

MARQUET_INLINE F32 or_zero(F32 x) { return _mm256_and_ps(x, _mm256_cmp_ps(x, x, _CMP_ORD_Q)); }

// Truncates the four vectors that `part(offset)` gives. A NaN gives the lowest T.
template <class T, class Part>
MARQUET_INLINE void store_bytes(T* to, Part part) {
  const auto pair = [&](int first) MARQUET_INLINE_LAMBDA {
    return _mm256_packs_epi32(_mm256_cvttps_epi32(min(splat(255), part(first))),
                              _mm256_cvttps_epi32(min(splat(255), part(first + kLanes))));
  };
  const __m256i low = pair(0);
  const __m256i high = pair(2 * kLanes);
  const __m256i bytes = std::is_signed_v<T> ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high);
  store_as(to, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

template <class T>
MARQUET_INLINE I32 load_bytes(const T* from) {
  const __m128i bytes = _mm_loadu_si64(from);
  return bits_as<I32>(std::is_signed_v<T> ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
}

template <class From, class To>
constexpr bool kHasOwnCast =
    (std::is_same_v<From, float> && std::is_integral_v<To> && (sizeof(To) == 1 || sizeof(To) == 4)) ||
    (std::is_integral_v<From> && sizeof(From) == 1 && sizeof(To) == 4);

template <class From, class To>
void own_cast(const TypedRun& run) {
  Signature<To, From>::for_each_block(run, [](int64_t, To* to, const From* from) MARQUET_INLINE_LAMBDA {
    if constexpr (sizeof(To) == 1) {
      store_bytes(to, [&](int i) MARQUET_INLINE_LAMBDA {
        return std::is_signed_v<To> ? or_zero(load(from + i)) : load(from + i);
      });
    } else {
      MARQUET_UNROLL
      for (int i = 0; i < kBlockElements; i += kLanes) {
        if constexpr (sizeof(From) == 4) {
          // What is out of range gives the lowest integer, whose complement is the highest.
          const F32 x = or_zero(load(from + i));
          store_as(to + i, bits_as<I32>(_mm256_cvttps_epi32(x)) ^ (x >= 0x1p31F));
        } else if constexpr (std::is_integral_v<To>) {
          store_as(to + i, load_bytes(from + i));
        } else {
          store(to + i, to_float(load_bytes(from + i)));
        }
      }
    }
  });
}

template <class T>
void quantize_bytes(const TypedRun& run) {
  Signature<T, float, float, float>::for_each_block(
      run, [](int64_t, T* to, const float* x, const float* scales, const float* zero_points)
               MARQUET_INLINE_LAMBDA {
                 store_bytes(to, [&](int i) MARQUET_INLINE_LAMBDA {
                   return round(or_zero(load(x + i) / load(scales + i))) + load(zero_points + i);
                 });
               });
}

template <class T>
void dequantize_bytes(const TypedRun& run) {
  Signature<float, T, float, float>::for_each_block(
      run, [](int64_t, float* to, const T* x, const float* scales, const float* zero_points)
               MARQUET_INLINE_LAMBDA {
                 MARQUET_UNROLL
                 for (int i = 0; i < kBlockElements; i += kLanes)
                   store(to + i, (to_float(load_bytes(x + i)) - load(zero_points + i)) * load(scales + i));
               });
}
#endif

struct Entry {
  DType from;
  DType to;
  TypedFunction function;
};

template <class From, class To>
constexpr TypedFunction cast_function() {
  const auto is_long = []<class T>(T) { return std::is_integral_v<T> && sizeof(T) == 8; };
#if defined(__AVX2__)
  if constexpr (kHasOwnCast<From, To>) return Signature<To, From>::of(own_cast<From, To>);
#endif
  if constexpr (std::is_same_v<From, Half> || std::is_same_v<To, Half>) {
    return Signature<To, From>::of(cast_halves<From, To>);
  } else if constexpr ((is_long(From{}) && std::is_floating_point_v<To>) ||
                       (std::is_floating_point_v<From> && std::is_same_v<To, int64_t>)) {
    return guarded<cast_through_int32<From, To>, is_large<From>, cast<From, To>>(2);
  } else {
    return in_vectors<cast<From, To>>();
  }
}

template <class From, class... To>
constexpr Entry kCasts[] = {{dtype_for<From>(), dtype_for<To>(), cast_function<From, To>()}...};

template <class... Lists>
const TypedFunction* find(DType from, DType to, const Lists&... lists) {
  const TypedFunction* found = nullptr;
  const auto search = [&](const auto& entries) {
    if (entries[0].from != from) return;
    for (const Entry& entry : entries) found = entry.to == to ? &entry.function : found;
  };
  (search(lists), ...);
  return found;
}

// Rarer pairs take two of these.
const TypedFunction* cast_of(DType from, DType to) {
  // Integers wrap alike whatever their sign.
  const bool from_integer = from == DType::kInt32 || from == DType::kInt64;
  if (from_integer && to == DType::kInt8) to = DType::kUint8;
  if (from_integer && to == DType::kInt16) to = DType::kUint16;
  if (from_integer && to == DType::kUint32) to = DType::kInt32;
  if (to == DType::kUint64 && (from == DType::kInt32 || from == DType::kUint32)) to = DType::kInt64;
  return find(
      from, to, kCasts<Truth, uint8_t, int32_t, int64_t, float>, kCasts<uint8_t, Truth, int32_t, float>,
      kCasts<int8_t, int32_t, float>, kCasts<uint16_t, int32_t, float>, kCasts<int16_t, int32_t, float>,
      kCasts<int32_t, Truth, uint8_t, uint16_t, int64_t, float, double>, kCasts<uint32_t, int64_t>,
      kCasts<int64_t, Truth, uint8_t, uint16_t, int32_t, float, double>, kCasts<uint64_t, float, double>,
      kCasts<Half, float>, kCasts<BrainFloat, float>,
      kCasts<float, Truth, uint8_t, int8_t, uint16_t, int16_t, int32_t, int64_t, Half, BrainFloat, double>,
      kCasts<double, Truth, uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, uint64_t, int64_t, Half,
             float>);
}

template <class T>
MARQUET_INLINE T quantized(float x, float scale, float zero_point) {
  // Steps that are too many for this to round are out of range.
  constexpr float kRounder = 0x1.8p23F;
  constexpr float kLowest = std::numeric_limits<T>::min();
  constexpr float kHighest = std::numeric_limits<T>::max();
  const float steps = x / scale;
  float stored = (((__builtin_isunordered(steps, steps) ? 0 : steps) + kRounder) - kRounder) + zero_point;
  stored = stored > kLowest ? stored : kLowest;
  return static_cast<T>(static_cast<int32_t>(stored < kHighest ? stored : kHighest));
}

// float32 holds the difference of two numbers that have 24 bits.
MARQUET_INLINE float dequantized_int24(int32_t x, float scale, int32_t zero_point) {
  return static_cast<float>(x - zero_point) * scale;
}
MARQUET_INLINE uint32_t beyond_int24(int32_t x, float, int32_t zero_point) {
  return ((x + 0x800000U) | (zero_point + 0x800000U)) >> 24;
}
MARQUET_INLINE float dequantized_int32(int32_t x, float scale, int32_t zero_point) {
  return static_cast<float>((static_cast<double>(x) - zero_point) * scale);
}

template <class T>
MARQUET_INLINE float dequantized(T x, float scale, float zero_point) {
  return (static_cast<float>(x) - zero_point) * scale;
}

template <class T>
constexpr TypedFunction quantizer() {
#if defined(__AVX2__)
  if constexpr (sizeof(T) == 1) return Signature<T, float, float, float>::of(quantize_bytes<T>, 2);
#endif
  return in_vectors<quantized<T>>(2);
}

template <class T>
constexpr TypedFunction dequantizer() {
#if defined(__AVX2__)
  if constexpr (sizeof(T) == 1) return Signature<float, T, float, float>::of(dequantize_bytes<T>);
#endif
  return in_vectors<dequantized<T>>();
}

template <class... T>
constexpr Entry kQuantizers[] = {{DType::kFloat32, dtype_for<T>(), quantizer<T>()}...};
template <class... T>
constexpr Entry kDequantizers[] = {{DType::kFloat32, dtype_for<T>(), dequantizer<T>()}...};

const TypedFunction* quantize(DType stored) {
  return find(DType::kFloat32, stored, kQuantizers<uint8_t, int8_t, uint16_t, int16_t>);
}
const TypedFunction* dequantize(DType stored) {
  static constexpr TypedFunction kOfInt32 = guarded<dequantized_int24, beyond_int24, dequantized_int32>(2);
  if (stored == DType::kInt32) return &kOfInt32;
  return find(DType::kFloat32, stored, kDequantizers<uint8_t, int8_t, uint16_t, int16_t>);
}

}  // namespace

MARQUET_KERNEL_TABLE(ConversionKernels) = {kIsa, cast_of, quantize, dequantize};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
