#pragma once

// The depthwise kernel, for floats or halves.

#include "backends/cpu/microkernels/depthwise.hpp"
#include "backends/cpu/microkernels/simd_elements.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE::depthwise {

// Outputs computed together: with seven taps and one input they fill sixteen registers.
inline constexpr int kSpan = 8;

// Hides a pointer's history, or the compiler would keep every multiple of its stride in memory.
template <class T>
MARQUET_INLINE void advance(T*& pointer, int64_t stride) {
  pointer += stride;
  asm("" : "+r"(pointer));
}

// Lane i of the result is lane i ^ turn.
template <class T>
MARQUET_INLINE VectorFor<T> turned(VectorFor<T> value, int turn) {
  [[maybe_unused]] const I32 sources = lane_numbers() ^ turn;
#if defined(__AVX512F__)
  return _mm512_permutexvar_ps(__builtin_bit_cast(__m512i, sources), value);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(value, __builtin_bit_cast(__m256i, sources));
#elif defined(__aarch64__)
  const auto bytes =
      __builtin_bit_cast(uint8x16_t, lane_numbers() * 0x04040404 + 0x03020100) ^ vdupq_n_u8(turn * sizeof(T));
  return __builtin_bit_cast(VectorFor<T>, vqtbl1q_u8(__builtin_bit_cast(uint8x16_t, value), bytes));
#else
  return F32{value[sources[0]], value[sources[1]], value[sources[2]], value[sources[3]]};
#endif
}

// sum += a * b. On Arm, GCC would otherwise move sums between registers.
template <class Vector>
MARQUET_INLINE void add_tap(Vector& sum, Vector a, Vector b) {
#if defined(__aarch64__)
  if constexpr (__is_same(Vector, F32)) {  // NOLINT(bugprone-branch-clone): the assembly differs.
    asm volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
  } else {
    asm volatile("fmla %0.8h, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
  }
#else
  accumulate(sum, a, b);
#endif
}

// A window of a fixed width and stride, whose every load serves all the outputs that it touches.
template <class T, int kWidth, int kStride, bool kHasGroups = false>
struct FixedWindow {
  static constexpr bool kGrouped = kHasGroups;
  static constexpr int kColumns = (kSpan - 1) * kStride + kWidth;
  // Arm loads and stores two vectors at once, and has the registers for that.
  static constexpr bool kTakesPairs = (kRegisters == 32 && sizeof(F32) == 16) && kWidth <= 5 && !kHasGroups;

  MARQUET_INLINE FixedWindow(const DepthwiseRow<T>& row, int64_t first) : pixel_stride(row.pixel_stride) {
    const auto below = [](int64_t column) {
      return (1U << (column < 0 ? 0 : column > kColumns ? kColumns : column)) - 1;
    };
    present = below(row.width - first) & ~below(-first);
  }

  MARQUET_INLINE bool inside() const { return present == (1U << kColumns) - 1; }

  // The filters of neighbouring vectors lie `filter_stride` apart.
  template <bool kInside, int kVectors, class Lanes>
  MARQUET_INLINE void add_row(VectorFor<T> (&sums)[kVectors][kSpan], const T* input, const T* filter,
                              int64_t filter_stride, Lanes lanes, int turn) const {
    VectorFor<T> taps[kVectors][kWidth];
    MARQUET_UNROLL
    for (int i = 0; i < kVectors * kWidth; ++i)
      taps[i / kWidth][i % kWidth] = load(filter + i / kWidth * filter_stride + i % kWidth * kLanesFor<T>);
    uint32_t columns = present;
    if constexpr (!kInside) asm volatile("" : "+r"(columns));
    unrolled<kColumns>([&](int column) MARQUET_INLINE_LAMBDA {
      if (kInside || __builtin_expect((columns & (1U << column)) != 0, 1)) {
        VectorFor<T> values[kVectors];
        MARQUET_UNROLL
        for (int v = 0; v < kVectors; ++v) values[v] = load(input + v * kLanesFor<T>, lanes);
        if constexpr (kGrouped) values[0] = turned<T>(values[0], turn);
        MARQUET_UNROLL
        for (int i = 0; i < kVectors * kSpan; ++i) {
          const int tap = column - i % kSpan * kStride;
          if (tap >= 0 && tap < kWidth)
            add_tap(sums[i / kSpan][i % kSpan], values[i / kSpan], taps[i / kSpan][tap]);
        }
      }
      advance(input, pixel_stride);
    });
  }

  int64_t pixel_stride;
  uint32_t present;  // A bit for each column that is not padding.
};

template <class T>
struct AnyWindow {
  static constexpr bool kGrouped = false;
  static constexpr bool kTakesPairs = false;

  MARQUET_INLINE AnyWindow(const DepthwiseRow<T>& row, int64_t first_column)
      : shape(row), first(first_column) {}

  MARQUET_INLINE bool inside() const {
    return first >= 0 &&
           first + (kSpan - 1) * shape.stride + (shape.kernel_width - 1) * shape.dilation < shape.width;
  }

  template <bool kInside, class Lanes>
  MARQUET_INLINE void add_row(VectorFor<T> (&sums)[1][kSpan], const T* input, const T* filter,
                              int64_t /*filter_stride*/, Lanes lanes, int /*turn*/) const {
    const int64_t step = shape.stride * shape.pixel_stride;
    for (int64_t tap = 0; tap < shape.kernel_width; ++tap, input += shape.dilation * shape.pixel_stride) {
      const VectorFor<T> weight = load(filter + tap * kLanesFor<T>);
      const T* at = input;
      uint64_t column = first + tap * shape.dilation;
      unrolled<kSpan>([&](int x) MARQUET_INLINE_LAMBDA {
        if (kInside || column < static_cast<uint64_t>(shape.width))
          accumulate(sums[0][x], load(at, lanes), weight);
        column += shape.stride;
        advance(at, step);
      });
    }
  }

  const DepthwiseRow<T>& shape;
  int64_t first;
};

template <bool kInside, int kVectors, class T, class Window, class Lanes>
MARQUET_INLINE void convolve_span(const DepthwiseRow<T>& row, const Window& window, const Clamp<T>& clamp,
                                  int64_t input_offset, int64_t x, int64_t count, int64_t c, Lanes lanes) {
  VectorFor<T> sums[kVectors][kSpan];
  MARQUET_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const VectorFor<T> bias = row.bias == nullptr
                                  ? VectorFor<T>{}
                                  : Elements<T>::from_floats(row.bias + c + v * kLanesFor<T>, lanes);
    MARQUET_UNROLL
    for (int i = 0; i < kSpan; ++i) sums[v][i] = bias;
  }
  const T* filter = row.filters + c * row.taps;
  for (int64_t y = 0; y < row.row_count; ++y) {
    for (int turn = 0; turn < (Window::kGrouped ? row.group : 1);
         ++turn, filter += row.kernel_width * kLanesFor<T>)
      window.template add_row<kInside>(sums, row.rows[y] + input_offset + c, filter, row.taps * kLanesFor<T>,
                                       lanes, turn);
  }
  const int64_t stride = row.output.stride;
  T* to = row.output.data + x * stride + c;
  clamp.template each<kVectors * kSpan>(
      [&](int i) MARQUET_INLINE_LAMBDA -> VectorFor<T>& { return sums[i / kSpan][i % kSpan]; });
  unrolled<kSpan>([&](int i) MARQUET_INLINE_LAMBDA {
    if (kInside || i < count) {
      MARQUET_UNROLL
      for (int v = 0; v < kVectors; ++v) store(to + v * kLanesFor<T>, sums[v][i], lanes);
    }
    advance(to, stride);
  });
}

template <class Window, class T>
void convolve_with(const DepthwiseRow<T>& row) {
  const Clamp<T> clamp(row.bounds);
  constexpr int kVectors = Window::kTakesPairs ? 2 : 1;
  constexpr int kStep = kVectors * kLanesFor<T>;
  const int64_t whole = row.channels & -kStep;
  for (int64_t x = 0; x < row.output_width; x += kSpan) {
    const int64_t count = row.output_width - x;
    const int64_t first = x * row.stride - row.pad_left;
    const int64_t offset = first * row.pixel_stride;
    const Window window(row, first);
    const bool inside = count >= kSpan && window.inside();
    if (inside) {
      for (int64_t c = 0; c < whole; c += kStep)
        convolve_span<true, kVectors>(row, window, clamp, offset, x, count, c, Whole{});
    } else {
      for (int64_t c = 0; c < whole; c += kStep)
        convolve_span<false, kVectors>(row, window, clamp, offset, x, count, c, Whole{});
    }
    int64_t c = whole;
    if (Window::kTakesPairs && c + kLanesFor<T> <= row.channels) {
      convolve_span<false, 1>(row, window, clamp, offset, x, count, c, Whole{});
      c += kLanesFor<T>;
    }
    if (c < row.channels)
      convolve_span<false, 1>(row, window, clamp, offset, x, count, c, Tail(row.channels - c));
  }
}

template <int kWidth, bool kGrouped = false, class T>
void convolve_with_width(const DepthwiseRow<T>& row) {
  if (row.stride == 1) return convolve_with<FixedWindow<T, kWidth, 1, kGrouped>>(row);
  convolve_with<FixedWindow<T, kWidth, 2, kGrouped>>(row);
}

template <class T>
void convolve_row(const DepthwiseRow<T>& row) {
  if (row.group > 1) return convolve_with_width<3, true>(row);
  switch (row.dilation == 1 && row.stride <= 2 ? row.kernel_width : 0) {
    case 3:
      return convolve_with_width<3>(row);
    case 5:
      return convolve_with_width<5>(row);
    case 7:
      return convolve_with_width<7>(row);
    default:
      return convolve_with<AnyWindow<T>>(row);
  }
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE::depthwise
