#pragma once

// Part of integer_gemm.isa.cpp: Winograd's F(4x4, 3x3) in whole numbers.
//
// The filter transform's fractions are cleared, which makes every output 24 * 24 times too large. All of it
// is computed modulo 2^32, where the factor's odd part, 9, has an inverse. Dividing by the remaining 64 costs
// six bits of range and no accuracy.

#include "backends/cpu/microkernels/integer_gemm.hpp"
#include "backends/cpu/microkernels/simd_integer.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

// Twice over, this takes bytes to 17340 at most.
template <class From, class To>
MARQUET_INLINE void transform_input_line(From from, To to) {
  const I16 d[] = {from(0), from(1), from(2), from(3), from(4), from(5)};
  const I16 even = d[4] - d[2];
  const I16 odd = d[3] - d[1];
  const I16 far_even = d[4] - (d[2] << 2);
  const I16 far_odd = d[3] - (d[1] << 2);
  to(0, ((d[0] - d[2]) << 2) + even);
  to(1, far_even + far_odd);
  to(2, far_even - far_odd);
  to(3, even + odd + odd);
  to(4, even - odd - odd);
  to(5, d[5] - d[3] - (odd << 2));
}

inline void transform_inputs(const WinogradInputs& given) {
  const WinogradInputs inputs = given;
  for (int64_t tile = 0; tile < inputs.tiles; ++tile) {
    for (int64_t channel = 0; channel < inputs.channels; channel += 2 * kLanes) {
      const uint8_t* pixel = inputs.pixels + tile * kWinogradOutputs * inputs.channels + channel;
      I16 half[kWinogradSide][kWinogradSide];
      for (int x = 0; x < kWinogradSide; ++x, pixel += inputs.channels) {
        transform_input_line(
            [&](int y) MARQUET_INLINE_LAMBDA { return widen_to_halves(pixel + y * inputs.row_stride); },
            [&](int y, I16 value) MARQUET_INLINE_LAMBDA { half[y][x] = value; });
      }
      int16_t* to = inputs.to.data + tile * inputs.to.stride + channel;
      for (int y = 0; y < kWinogradSide; ++y, to += kWinogradSide * inputs.matrix_stride) {
        transform_input_line([&](int x) MARQUET_INLINE_LAMBDA { return half[y][x]; },
                             [&](int x, I16 value)
                                 MARQUET_INLINE_LAMBDA { store_as(to + x * inputs.matrix_stride, value); });
      }
    }
  }
}

// Twice over, this takes a weight to 144 times its size at most. The last row leaves a factor of 4 to the
// output transform.
MARQUET_INLINE I16 transform_filter_line(int row, I16 a, I16 b, I16 c) {
  const auto six_times = [](I16 x) MARQUET_INLINE_LAMBDA { return (x << 2) + x + x; };
  switch (row) {
    case 0:
      return six_times(a);
    case 1:
      return (a + c + b) << 2;
    case 2:
      return (a + c - b) << 2;
    case 3:
      return a + (c << 2) + (b + b);
    case 4:
      return a + (c << 2) - (b + b);
    default:
      return six_times(c);
  }
}

template <int kRow, int kWeightBytes>
void transform_filter_row(const WinogradFilters& given) {
  const WinogradFilters filters = given;
  const int64_t count = filters.steps * filters.vectors * 2 * kLanes;
  for (int64_t i = 0; i < count; i += 2 * kLanes) {
    const auto weight = [&](int y, int x) MARQUET_INLINE_LAMBDA {
      const uint8_t* from = filters.panel + ((y * 3 + x) * count + i) * kWeightBytes;
      return kWeightBytes == 1 ? widen_to_halves(reinterpret_cast<const int8_t*>(from)) : load_as<I16>(from);
    };
    const auto column = [&](int x) MARQUET_INLINE_LAMBDA {
      return transform_filter_line(kRow, weight(0, x), weight(1, x), weight(2, x));
    };
    const I16 line[] = {column(0), column(1), column(2)};
    unrolled<kWinogradSide>([&](int x) MARQUET_INLINE_LAMBDA {
      store_as(filters.to + x * filters.matrix_stride + i,
               transform_filter_line(x, line[0], line[1], line[2]));
    });
  }
}

inline void transform_filters(const WinogradFilters& filters) {
  with_constant<kWinogradSide>(filters.row + 1, [&]<int kCount>(Constant<kCount>) MARQUET_INLINE_LAMBDA {
    filters.weight_bytes == 1 ? transform_filter_row<kCount - 1, 1>(filters)
                              : transform_filter_row<kCount - 1, 2>(filters);
  });
}

// Points 1 and -1 come with the opposite sign, which the filter transform left out.
template <class From, class To>
MARQUET_INLINE void transform_output_line(From from, To to) {
  const U32 m[] = {from(0), from(1), from(2), from(3), from(4), from(5)};
  const U32 near_even = m[1] + m[2];
  const U32 near_odd = m[1] - m[2];
  const U32 far_even = m[3] + m[4];
  const U32 far_odd = (m[3] - m[4]) << 1;
  to(0, m[0] + far_even - near_even);
  to(1, far_odd - near_odd);
  to(2, (far_even << 2) - near_even);
  to(3, ((far_odd + m[5]) << 2) - near_odd);
}

inline void transform_outputs(const WinogradOutputs& given) {
  constexpr uint32_t kInverseOfNine = 0x38E38E39;
  const WinogradOutputs outputs = given;
  const int64_t line_stride = kWinogradSide * outputs.matrix_stride;
  for (int64_t tile = 0; tile < outputs.tiles; ++tile) {
    for (int64_t n = 0; n < outputs.vectors * kLanes; n += kLanes) {
      const int32_t* product = outputs.products.data + tile * outputs.products.stride + n;
      U32 half[kWinogradOutputs][kWinogradSide];
      for (int x = 0; x < kWinogradSide; ++x, product += outputs.matrix_stride) {
        transform_output_line([&](int y)
                                  MARQUET_INLINE_LAMBDA { return load_as<U32>(product + y * line_stride); },
                              [&](int y, U32 value) MARQUET_INLINE_LAMBDA { half[y][x] = value; });
      }
      const U32 initial = load_as<U32>(outputs.initial + n);
      int32_t* to = outputs.sums.data + tile * kWinogradOutputs * outputs.sums.stride + n;
      for (int y = 0; y < kWinogradOutputs; ++y, to += outputs.row_stride) {
        transform_output_line([&](int x) MARQUET_INLINE_LAMBDA { return half[y][x]; },
                              [&](int x, U32 value) MARQUET_INLINE_LAMBDA {
                                store_as(to + x * outputs.sums.stride,
                                         bits<U32>(bits<I32>(value * kInverseOfNine) >> 6) + initial);
                              });
      }
    }
  }
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
