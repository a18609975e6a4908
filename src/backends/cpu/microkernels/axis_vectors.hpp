#pragma once

// The vector layer for kernels that work along an axis, and are written once for all element types.

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

#include "backends/cpu/microkernels/axis_element.hpp"
#include "backends/cpu/microkernels/simd_functions.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE::axis {

// Lanes in a vector. Rows of bytes seldom fill a wide one.
template <class T>
inline constexpr int kWidth = sizeof(T) == 1 ? 16 : sizeof(F32) / sizeof(T);
template <class T>
inline constexpr bool kIsReal = __is_same(T, float) || __is_same(T, double);

template <class T, int kCount>
struct VectorType {
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));
};
template <class T, int kCount = kWidth<T>>
using Vec = typename VectorType<T, kCount>::Type;

template <class T>
constexpr auto signed_like() {
  if constexpr (sizeof(T) == 1) return int8_t{};
  if constexpr (sizeof(T) == 4) return int32_t{};
  if constexpr (sizeof(T) == 8) return int64_t{};
}
// The lanes of a comparison of Ts.
template <class T>
using SignedLike = decltype(signed_like<T>());
template <class T>
using Mask = Vec<SignedLike<T>>;

template <class T>
constexpr T highest() {
  if constexpr (kIsReal<T>) {
    return kInfinity;
  } else {
    return static_cast<T>(UINT64_MAX >> (64 - 8 * sizeof(T) + (static_cast<T>(-1) < 0 ? 1 : 0)));
  }
}
template <class T>
constexpr T lowest() {
  if constexpr (kIsReal<T>) {
    return -kInfinity;
  } else {
    return static_cast<T>(~highest<T>());
  }
}

// Calls `body` with a zero of the type.
template <class Body>
MARQUET_INLINE auto with_element(AxisElement element, Body body) {
  switch (element) {
    case AxisElement::kFloat32:
      return body(float{});
    case AxisElement::kFloat64:
      return body(double{});
    case AxisElement::kInt32:
      return body(int32_t{});
    case AxisElement::kInt64:
      return body(int64_t{});
    case AxisElement::kUint8:
      return body(uint8_t{});
    default:
      return body(int8_t{});
  }
}

template <class T>
MARQUET_INLINE Vec<T> all(T value) {
  return value - Vec<T>{};
}

template <class T, int... kIndex>
MARQUET_INLINE Mask<T> numbered(LaneList<kIndex...>) {
  return Mask<T>{kIndex...};
}
// 0, 1, 2, ...
template <class T>
MARQUET_INLINE Mask<T> numbered() {
  return numbered<T>(list_lanes<kWidth<T>>());
}

template <class To, class V, int... kIndex>
MARQUET_INLINE auto converted(V vector, LaneList<kIndex...>) {
  return Vec<To, sizeof...(kIndex)>{static_cast<To>(vector[kIndex])...};
}

// The first lanes, and fewer than all.
struct Part {
  int64_t count;
};

// Without masked loads and stores, a Part goes lane by lane, which would make every kernel larger if inlined.
#if defined(__AVX2__)
template <class T>
inline constexpr bool kHasTails = sizeof(T) >= sizeof(float);
#else
template <class T>
inline constexpr bool kHasTails = __is_same(T, float);
#endif
template <int kCount, class Stored>
__attribute__((noinline)) Vec<Stored, kCount> read_by_lanes(const Stored* from, int64_t count) {
  Vec<Stored, kCount> padded{};
  for (int64_t i = 0; i < count; ++i) padded[i] = from[i];
  return padded;
}
template <class Stored, class V>
__attribute__((noinline)) void write_by_lanes(Stored* to, V vector, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<Stored>(vector[i]);
}

// These convert between the elements in memory and T. Lanes past a Part are read as zero.
template <class T, class Stored>
MARQUET_INLINE Vec<T> read(const Stored* from, Whole = {}) {
  const auto stored = load_as<Vec<Stored, kWidth<T>>>(from);
  if constexpr (__is_same(T, Stored)) {
    return stored;
  } else if constexpr (sizeof(Stored) == 1 && sizeof(T) == 4) {
    return __builtin_convertvector(__builtin_convertvector(stored, Vec<int16_t, kWidth<T>>), Vec<T>);
  } else {
    return converted<T>(stored, list_lanes<kWidth<T>>());
  }
}
template <class T, class Stored>
MARQUET_INLINE Vec<T> read(const Stored* from, Part part) {
  if constexpr (__is_same(T, Stored) && kHasTails<T>) {
    const Tail floats(part.count * (kLanes / kWidth<T>));
    return __builtin_bit_cast(Vec<T>, load(reinterpret_cast<const float*>(from), floats));
  } else {
    const auto padded = read_by_lanes<kWidth<T>>(from, part.count);
    return read<T>(reinterpret_cast<const Stored*>(&padded));
  }
}
template <class Stored, class V>
MARQUET_INLINE void write(Stored* to, V vector, Whole = {}) {
  constexpr int kCount = sizeof(V) / sizeof(vector[0]);
  if constexpr (__is_same(V, F32)) {
    store(to, vector);
  } else if constexpr (sizeof(Stored) == sizeof(vector[0])) {
    store_as(to, vector);
  } else {
    store_as(to, __builtin_convertvector(vector, Vec<Stored, kCount>));
  }
}
template <class Stored, class V>
MARQUET_INLINE void write(Stored* to, V vector, Part part) {
  if constexpr (sizeof(vector[0]) == sizeof(Stored) && kHasTails<Stored>) {
    const Tail floats(part.count * (kLanes / kWidth<Stored>));
    store(reinterpret_cast<float*>(to), __builtin_bit_cast(F32, vector), floats);
  } else {
    write_by_lanes(to, vector, part.count);
  }
}

// The vector, with `fill` in the lanes past a Part.
template <class T>
MARQUET_INLINE Vec<T> filled(Vec<T> vector, Part part, Vec<T> fill) {
  return numbered<T>() < static_cast<SignedLike<T>>(part.count) ? vector : fill;
}
template <class T>
MARQUET_INLINE Vec<T> filled(Vec<T> vector, Whole, Vec<T>) {
  return vector;
}

// Calls `body(offset, lanes)` for each vector of `count` elements; `lanes` is a Whole or, last, a Part.
template <class T, class Body>
MARQUET_INLINE void each_vector(int64_t count, Body body) {
  int64_t offset = 0;
  for (; offset + kWidth<T> <= count; offset += kWidth<T>) body(offset, Whole{});
  if (offset < count) body(offset, Part{count - offset});
}

// Asks for the memory that lies this many elements on, which need not exist.
template <class T>
MARQUET_INLINE void prefetch_ahead(const T* here, int64_t elements) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(here) + elements * sizeof(T)));
}

// One bit for each lane of a comparison.
template <class V>
MARQUET_INLINE uint64_t lane_bits(V mask) {
  constexpr int kBytes = sizeof(mask[0]);
#if defined(__SSE2__)
  if constexpr (kBytes == 1) {
    return static_cast<uint32_t>(_mm_movemask_epi8(__builtin_bit_cast(__m128i, mask)));
  } else {
#if defined(__AVX512F__)
    const auto bits = __builtin_bit_cast(__m512i, mask);
    return kBytes == 4 ? _mm512_test_epi32_mask(bits, bits) : _mm512_test_epi64_mask(bits, bits);
#elif defined(__AVX2__)
    return static_cast<uint32_t>(kBytes == 4 ? _mm256_movemask_ps(__builtin_bit_cast(__m256, mask))
                                             : _mm256_movemask_pd(__builtin_bit_cast(__m256d, mask)));
#else
    return static_cast<uint32_t>(kBytes == 4 ? _mm_movemask_ps(__builtin_bit_cast(__m128, mask))
                                             : _mm_movemask_pd(__builtin_bit_cast(__m128d, mask)));
#endif
  }
#else
  // The products gather the lowest bits of a word's lanes.
  constexpr uint64_t kLowest = kBytes == 1 ? 0x0101010101010101 : kBytes == 4 ? 0x100000001 : 1;
  constexpr uint64_t kGatherer = kBytes == 1   ? 0x0102040810204080
                                 : kBytes == 4 ? 0x4000000080000000
                                               : 1ULL << 63;
  constexpr int kEach = 8 / kBytes;
  const auto words = __builtin_bit_cast(Vec<uint64_t>, mask) & kLowest;
  return words[0] * kGatherer >> (64 - kEach) | words[1] * kGatherer >> (64 - kEach) << kEach;
#endif
}

// NOLINTNEXTLINE(misc-redundant-expression)
MARQUET_INLINE auto is_number(auto vector) { return vector == vector; }

// A NaN in `b` comes through; one in `a` may not.
template <class V>
MARQUET_INLINE V larger(V a, V b) {
  if constexpr (__is_same(V, F32)) return max(a, b);
  return a > b ? a : b;
}
template <class V>
MARQUET_INLINE V smaller(V a, V b) {
  if constexpr (__is_same(V, F32)) return min(a, b);
  return a < b ? a : b;
}

// `result`, but NaN wherever `x` is.
template <class T>
MARQUET_INLINE Vec<T> keeping_nan(Vec<T> result, Vec<T> x) {
  if constexpr (kIsReal<T>) {
    // NOLINTNEXTLINE(misc-redundant-expression)
    return __builtin_bit_cast(Vec<T>, __builtin_bit_cast(Mask<T>, result) | (x != x));
  } else {
    return result;
  }
}

// e^x for x <= 0, and zero where that is too small to be normal.
MARQUET_INLINE F32 decayed(F32 x) { return decay(x); }
MARQUET_INLINE Vec<double> decayed(Vec<double> x) {
  using V = Vec<double>;
  constexpr double kBiasedRounder = 0x1.8p52 + 1023;
  const V rounded = x * 1.4426950408889634 + kBiasedRounder;
  const V power = rounded - kBiasedRounder;
  // The first part of ln 2 is short enough for an exact product.
  const V rest = (x - power * 0x1.62e42feep-1) - power * 0x1.a39ef35793c76p-33;
  // The power series up to the 13th, in pieces that don't wait for each other.
  const V square = rest * rest;
  const V fourth = square * square;
  const auto four_terms = [&](double factorial, double n) MARQUET_INLINE_LAMBDA {
    return (1 / factorial + rest * (1 / (factorial * (n + 1)))) +
           square *
               (1 / (factorial * (n + 1) * (n + 2)) + rest * (1 / (factorial * (n + 1) * (n + 2) * (n + 3))));
  };
  const V series = four_terms(2, 2) + fourth * (four_terms(720, 6) + fourth * four_terms(3628800, 10));
  const V scale = __builtin_bit_cast(V, __builtin_bit_cast(Vec<uint64_t>, rounded) << 52);
  return x < -708.0 ? V{} : (1.0 + (rest + square * series)) * scale;
}

// ln(1 + x) for finite x >= 0.
MARQUET_INLINE F32 log_of_one_more(F32 x) { return log1p(x); }
MARQUET_INLINE Vec<double> log_of_one_more(Vec<double> x) {
  for (int i = 0; i < kWidth<double>; ++i) x[i] = __builtin_log1p(x[i]);
  return x;
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE::axis
