#pragma once

// The vector layer for kernels that are written once for float and for Half. Half exists only in sets with
// float16 arithmetic, where load, store, fma, min, max and + - * / take an F16 as they do an F32.

#include "backends/cpu/microkernels/element.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

#if defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)

using F16 = float16x8_t;

MARQUET_INLINE F16 load(const Half* from, Whole = {}) { return load_as<F16>(from); }
MARQUET_INLINE void store(Half* to, F16 value, Whole = {}) {
  vst1q_u16(reinterpret_cast<uint16_t*>(to), vreinterpretq_u16_f16(value));
}

// A Tail of halves has fewer than all the lanes.
MARQUET_INLINE F16 load(const Half* from, Tail tail) {
  uint64_t rest = (tail.count & 1) != 0 ? load_as<uint16_t>(from + (tail.count & 6)) : 0;
  if ((tail.count & 2) != 0) rest = rest << 32 | load_as<uint32_t>(from + (tail.count & 4));
  return vreinterpretq_f16_u64((tail.count & 4) != 0 ? uint64x2_t{load_as<uint64_t>(from), rest}
                                                     : uint64x2_t{rest, 0});
}

MARQUET_INLINE void store(Half* to, F16 value, Tail tail) {
  const uint64x2_t words = vreinterpretq_u64_f16(value);
  uint64_t rest = words[0];
  if ((tail.count & 4) != 0) {
    store_as(to, rest);
    rest = words[1];
  }
  if ((tail.count & 2) != 0) {
    store_as(to + (tail.count & 4), static_cast<uint32_t>(rest));
    rest >>= 32;
  }
  if ((tail.count & 1) != 0) store_as(to + (tail.count & 6), static_cast<uint16_t>(rest));
}

MARQUET_INLINE F16 fma(F16 a, F16 b, F16 c) { return vfmaq_f16(c, a, b); }
MARQUET_INLINE F16 min(F16 a, F16 b) { return vminq_f16(a, b); }
MARQUET_INLINE F16 max(F16 a, F16 b) { return vmaxq_f16(a, b); }
MARQUET_INLINE void accumulate(F16& sum, F16 a, F16 b) { sum = fma(a, b, sum); }

// The lanes of an F16, as floats.
struct Widened {
  F32 low;
  F32 high;
};

MARQUET_INLINE Widened widened(F16 value) {
  return {vcvt_f32_f16(vget_low_f16(value)), vcvt_high_f32_f16(value)};
}
MARQUET_INLINE F16 narrowed(Widened value) { return vcvt_high_f16_f32(vcvt_f16_f32(value.low), value.high); }

MARQUET_INLINE Widened load_widened(const float* from, Whole) { return {load(from), load(from + kLanes)}; }
MARQUET_INLINE Widened load_widened(const float* from, Tail tail) {
  if (tail.count < kLanes) return {load(from, tail), F32{}};
  return {load(from), load(from + kLanes, Tail(tail.count - kLanes))};
}
MARQUET_INLINE void store(float* to, Widened value, Whole) {
  store(to, value.low);
  store(to + kLanes, value.high);
}
MARQUET_INLINE void store(float* to, Widened value, Tail tail) {
  if (tail.count < kLanes) return store(to, value.low, tail);
  store(to, value.low);
  store(to + kLanes, value.high, Tail(tail.count - kLanes));
}

#endif

template <class T>
struct Elements;

template <>
struct Elements<float> {
  using Vector = F32;
  static MARQUET_INLINE F32 all(float value) { return splat(value); }
  static MARQUET_INLINE F32 from_floats(const float* from, auto lanes) { return load(from, lanes); }
};

#if defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)
template <>
struct Elements<Half> {
  using Vector = F16;
  static MARQUET_INLINE F16 all(float value) { return vdupq_n_f16(static_cast<float16_t>(value)); }
  static MARQUET_INLINE F16 from_floats(const float* from, auto lanes) {
    return narrowed(load_widened(from, lanes));
  }
};
#endif

template <class T>
using VectorFor = typename Elements<T>::Vector;
template <class T>
inline constexpr int kLanesFor = sizeof(F32) / sizeof(T);

// As for_each_vector.
template <class T, class Body>
MARQUET_INLINE void for_each_vector_of(int64_t count, Body body) {
  int64_t offset = 0;
  for (; offset + kLanesFor<T> <= count; offset += kLanesFor<T>) body(offset, Whole{});
  if (offset < count) body(offset, Tail(count - offset));
}

// Bounds in vectors, to be made outside a kernel's loops.
template <class T>
struct Clamp {
  MARQUET_INLINE explicit Clamp(const Bounds& bounds)
      : low(Elements<T>::all(bounds.low)),
        high(Elements<T>::all(bounds.high)),
        has_low(bounds.has_low),
        has_high(bounds.has_high) {}

  // As clamp_each.
  template <int kCount, class At>
  MARQUET_INLINE void each(At at) const {
    if (has_low) unrolled<kCount>([&](int i) MARQUET_INLINE_LAMBDA { at(i) = max(low, at(i)); });
    if (has_high) unrolled<kCount>([&](int i) MARQUET_INLINE_LAMBDA { at(i) = min(high, at(i)); });
  }

  VectorFor<T> low;
  VectorFor<T> high;
  bool has_low;
  bool has_high;
};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
