#pragma once

// Makes a TypedFunction from a function of single elements. The compiler turns the loop over one block into
// vectors, also between elements of different sizes, if that function has no calls and no branch that a
// selection can't replace. GCC's -fopt-info-vec says whether it did.

#include "backends/cpu/microkernels/element.hpp"
#include "backends/cpu/microkernels/simd.hpp"
#include "backends/cpu/microkernels/typed.hpp"

// Heads a loop over a block, in which no turn reads what another writes.
// NOLINTBEGIN(bugprone-macro-parentheses)
#if defined(__clang__)
#define MARQUET_FOR_BLOCK(i) for (int i = 0; i < kBlockElements; ++i)
#else
#define MARQUET_FOR_BLOCK(i) \
  _Pragma("GCC ivdep") _Pragma("GCC unroll 4") for (int i = 0; i < kBlockElements; ++i)
#endif
// NOLINTEND(bugprone-macro-parentheses)

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

// A bool. Any byte but 0 is read as true, and 1 is written.
enum class Truth : uint8_t { kFalse, kTrue };
enum class BrainFloat : uint16_t {};

MARQUET_INLINE Truth truth_of(bool holds) { return static_cast<Truth>(holds); }

template <class T>
constexpr DType dtype_for() {
  if constexpr (std::is_same_v<T, Truth>) {
    return DType::kBool;
  } else if constexpr (std::is_same_v<T, Half>) {
    return DType::kFloat16;
  } else if constexpr (std::is_same_v<T, BrainFloat>) {
    return DType::kBfloat16;
  } else {
    return dtype_of<T>();
  }
}

// An unsigned integer as wide as T, which has 4 or 8 bytes.
template <class T>
using WordFor = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class To, class From>
MARQUET_INLINE To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

MARQUET_INLINE float size_of(float x) { return __builtin_fabsf(x); }
MARQUET_INLINE double size_of(double x) { return __builtin_fabs(x); }

// Not 0 if the value is outside int32.
MARQUET_INLINE uint64_t beyond_int32(int64_t x) { return (static_cast<uint64_t>(x) + 0x80000000) >> 32; }
MARQUET_INLINE uint64_t beyond_int32(uint64_t x) { return x >> 31; }

template <class R, class... A>
struct Signature {
  using Result = R;

  // Calls `body(count, result, operands...)` for each block, of which `count` elements matter.
  template <class Body>
  static MARQUET_INLINE void for_each_block(const TypedRun& given, Body body) {
    [&]<int... kIndex>(LaneList<kIndex...>) MARQUET_INLINE_LAMBDA {
      const TypedRun run = given;
      for (int64_t first = 0; first < run.count; first += kBlockElements) {
        body(run.count - first < kBlockElements ? run.count - first : kBlockElements,
             static_cast<R*>(run.result) + first,
             static_cast<const A*>(run.operands[kIndex]) + (first & run.masks[kIndex])...);
      }
    }(list_lanes<sizeof...(A)>());
  }

  template <auto kFunction>
  static void in_vectors(const TypedRun& run) {
    for_each_block(run, [](int64_t, R* to, const A*... from) MARQUET_INLINE_LAMBDA {
      MARQUET_FOR_BLOCK(i) to[i] = kFunction(from[i]...);
    });
  }

  template <auto kFunction>
  static void one_by_one(const TypedRun& run) {
    for_each_block(run, [](int64_t count, R* to, const A*... from) MARQUET_INLINE_LAMBDA {
      for (int64_t i = 0; i < count; ++i) to[i] = kFunction(from[i]...);
    });
  }

  template <auto kUsual, auto kIsUnusual, auto kGeneral>
  static void guarded(const TypedRun& run) {
    for_each_block(run, [](int64_t count, R* to, const A*... from) MARQUET_INLINE_LAMBDA {
      decltype(kIsUnusual(*from...)) unusual = 0;
      MARQUET_FOR_BLOCK(i) unusual |= kIsUnusual(from[i]...);
      if (unusual == 0) {
        MARQUET_FOR_BLOCK(i) to[i] = kUsual(from[i]...);
      } else {
        for (int64_t i = 0; i < count; ++i) to[i] = kGeneral(from[i]...);
      }
    });
  }

  static constexpr TypedFunction of(void (*run)(const TypedRun&), uint8_t cost = 1) {
    return {.run = run, .operand_bytes = {sizeof(A)...}, .result_bytes = sizeof(R), .cost = cost};
  }
};

template <class R, class... A>
Signature<R, A...> signature_of(R (*function)(A...));

template <auto kFunction>
constexpr TypedFunction in_vectors(uint8_t cost = 1) {
  using Loops = decltype(signature_of(kFunction));
  return Loops::of(Loops::template in_vectors<kFunction>, cost);
}

template <auto kFunction>
constexpr TypedFunction one_by_one(uint8_t cost) {
  using Loops = decltype(signature_of(kFunction));
  return Loops::of(Loops::template one_by_one<kFunction>, cost);
}

// kUsual in vectors, but kGeneral for a block in which kIsUnusual gives anything but 0.
template <auto kUsual, auto kIsUnusual, auto kGeneral>
constexpr TypedFunction guarded(uint8_t cost) {
  using Loops = decltype(signature_of(kUsual));
  return Loops::of(Loops::template guarded<kUsual, kIsUnusual, kGeneral>, cost);
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
