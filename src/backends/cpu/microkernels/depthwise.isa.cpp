#include "backends/cpu/microkernels/depthwise.hpp"

#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

// Outputs computed together: with seven taps and one input they fill sixteen registers.
constexpr int kSpan = 8;

// Hides a pointer's history, or the compiler would keep every multiple of its stride in memory.
template <class T>
MARQUET_INLINE void advance(T*& pointer, int64_t stride) {
  pointer += stride;
  asm("" : "+r"(pointer));
}

MARQUET_INLINE F32 permute(F32 value, I32 sources) {
#if defined(__AVX512F__)
  return _mm512_permutexvar_ps(__builtin_bit_cast(__m512i, sources), value);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(value, __builtin_bit_cast(__m256i, sources));
#elif defined(__aarch64__)
  const auto bytes = __builtin_bit_cast(uint8x16_t, sources * 0x04040404 + 0x03020100);
  return __builtin_bit_cast(F32, vqtbl1q_u8(__builtin_bit_cast(uint8x16_t, value), bytes));
#else
  return F32{value[sources[0]], value[sources[1]], value[sources[2]], value[sources[3]]};
#endif
}

// A window of a fixed width and stride, whose every load serves all the outputs that it touches.
template <int kWidth, int kStride, bool kHasGroups = false>
struct FixedWindow {
  static constexpr bool kGrouped = kHasGroups;
  static constexpr int kColumns = (kSpan - 1) * kStride + kWidth;

  MARQUET_INLINE FixedWindow(const DepthwiseRow& row, int64_t first) : pixel_stride(row.pixel_stride) {
    const auto below = [](int64_t column) {
      return (1U << (column < 0 ? 0 : column > kColumns ? kColumns : column)) - 1;
    };
    present = below(row.width - first) & ~below(-first);
  }

  MARQUET_INLINE bool inside() const { return present == (1U << kColumns) - 1; }

  template <bool kInside, class Lanes>
  MARQUET_INLINE void add_row(F32 (&sums)[kSpan], const float* input, const float* filter, Lanes lanes,
                              int turn) const {
    const I32 sources = lane_numbers() ^ turn;
    F32 taps[kWidth];
    unrolled<kWidth>([&](int i) MARQUET_INLINE_LAMBDA { taps[i] = load(filter + i * kLanes); });
    uint32_t columns = present;
    if constexpr (!kInside) asm volatile("" : "+r"(columns));
    unrolled<kColumns>([&](int column) MARQUET_INLINE_LAMBDA {
      if (kInside || __builtin_expect((columns & (1U << column)) != 0, 1)) {
        const F32 value = kGrouped ? permute(load(input, lanes), sources) : load(input, lanes);
        unrolled<kSpan>([&](int x) MARQUET_INLINE_LAMBDA {
          const int tap = column - x * kStride;
          if (tap >= 0 && tap < kWidth) accumulate(sums[x], value, taps[tap]);
        });
      }
      advance(input, pixel_stride);
    });
  }

  int64_t pixel_stride;
  uint32_t present;  // A bit for each column that is not padding.
};

struct AnyWindow {
  static constexpr bool kGrouped = false;

  MARQUET_INLINE AnyWindow(const DepthwiseRow& row, int64_t first_column) : shape(row), first(first_column) {}

  MARQUET_INLINE bool inside() const {
    return first >= 0 &&
           first + (kSpan - 1) * shape.stride + (shape.kernel_width - 1) * shape.dilation < shape.width;
  }

  template <bool kInside, class Lanes>
  MARQUET_INLINE void add_row(F32 (&sums)[kSpan], const float* input, const float* filter, Lanes lanes,
                              int /*turn*/) const {
    const int64_t step = shape.stride * shape.pixel_stride;
    for (int64_t tap = 0; tap < shape.kernel_width; ++tap, input += shape.dilation * shape.pixel_stride) {
      const F32 weight = load(filter + tap * kLanes);
      const float* at = input;
      uint64_t column = first + tap * shape.dilation;
      unrolled<kSpan>([&](int x) MARQUET_INLINE_LAMBDA {
        if (kInside || column < static_cast<uint64_t>(shape.width))
          accumulate(sums[x], load(at, lanes), weight);
        column += shape.stride;
        advance(at, step);
      });
    }
  }

  const DepthwiseRow& shape;
  int64_t first;
};

template <bool kInside, class Window, class Lanes>
MARQUET_INLINE void convolve_span(const DepthwiseRow& row, const Window& window, int64_t input_offset,
                                  int64_t x, int64_t count, int64_t c, Lanes lanes) {
  F32 sums[kSpan];
  const F32 bias = row.bias == nullptr ? F32{} : load(row.bias + c, lanes);
  unrolled<kSpan>([&](int i) MARQUET_INLINE_LAMBDA { sums[i] = bias; });
  const float* filter = row.filters + c * row.taps;
  for (int64_t y = 0; y < row.row_count; ++y) {
    for (int turn = 0; turn < (Window::kGrouped ? row.group : 1); ++turn, filter += row.kernel_width * kLanes)
      window.template add_row<kInside>(sums, row.rows[y] + input_offset + c, filter, lanes, turn);
  }
  float* to = row.output.data + x * row.output.stride + c;
  clamp_each<kSpan>(row.bounds, [&](int i) MARQUET_INLINE_LAMBDA -> F32& { return sums[i]; });
  unrolled<kSpan>([&](int i) MARQUET_INLINE_LAMBDA {
    if (kInside || i < count) store(to, sums[i], lanes);
    advance(to, row.output.stride);
  });
}

template <class Window>
void convolve_with(const DepthwiseRow& row) {
  const int64_t whole = row.channels & -kLanes;
  for (int64_t x = 0; x < row.output_width; x += kSpan) {
    const int64_t count = row.output_width - x;
    const int64_t first = x * row.stride - row.pad_left;
    const int64_t offset = first * row.pixel_stride;
    const Window window(row, first);
    const bool inside = count >= kSpan && window.inside();
    if (inside) {
      for (int64_t c = 0; c < whole; c += kLanes)
        convolve_span<true>(row, window, offset, x, count, c, Whole{});
    } else {
      for (int64_t c = 0; c < whole; c += kLanes)
        convolve_span<false>(row, window, offset, x, count, c, Whole{});
    }
    if (whole < row.channels)
      convolve_span<false>(row, window, offset, x, count, whole, Tail(row.channels - whole));
  }
}

template <int kWidth, bool kGrouped = false>
void convolve_with_width(const DepthwiseRow& row) {
  if (row.stride == 1) return convolve_with<FixedWindow<kWidth, 1, kGrouped>>(row);
  convolve_with<FixedWindow<kWidth, 2, kGrouped>>(row);
}

void convolve_row(const DepthwiseRow& row) {
  if (row.group > 1) return convolve_with_width<3, true>(row);
  switch (row.dilation == 1 && row.stride <= 2 ? row.kernel_width : 0) {
    case 3:
      return convolve_with_width<3>(row);
    case 5:
      return convolve_with_width<5>(row);
    case 7:
      return convolve_with_width<7>(row);
    default:
      return convolve_with<AnyWindow>(row);
  }
}

}  // namespace

MARQUET_KERNEL_TABLE(DepthwiseKernels) = {convolve_row};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
