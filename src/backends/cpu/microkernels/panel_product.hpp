#pragma once

// The parts of a matrix product that are the same for float32 and 16-bit floats.

#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

inline constexpr int kUnroll = 4;

// Walks through the next panel at a pace that ends with this one, so memory works while the core does.
struct Lookahead {
  const char* at;
  int64_t step;
};

// Finishes and stores one vector's column of a tile.
template <int kRows, int kVectors, class Lanes>
MARQUET_INLINE void store_column(F32 (&sums)[kRows][kVectors], int v, const PanelProduct& product,
                                 int64_t row, Lanes lanes) {
  if (product.addend.data != nullptr) {
    const int64_t stride = product.addend.stride;
    const float* addend = product.addend.data + row * stride + v * kLanes;
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA { sums[r][v] += load(addend + r * stride, lanes); });
  }
  clamp_each<kRows>(product.bounds, [&](int r) MARQUET_INLINE_LAMBDA -> F32& { return sums[r][v]; });
  const int64_t stride = product.c.stride;
  float* c = product.c.data + row * stride + v * kLanes;
  unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA { store(c + r * stride, sums[r][v], lanes); });
}

template <class Accumulator, class Weight, int kRows, int kVectors>
__attribute__((noinline)) void multiply_tiles(const PanelProduct& product, const F32* bias, int64_t row,
                                              int64_t tiles, Lookahead& lookahead) {
  // A small tile keeps several sets of sums, for as many steps of the depth.
  constexpr int kSets = kRows * kVectors <= 2 ? 4 : kRows * kVectors <= 6 ? 2 : 1;
  constexpr int kWidth = kVectors * kLanes;
  constexpr bool kNarrowSums = requires { Accumulator::widen(F32{}); };
  const char* ahead = lookahead.at;
  const int64_t ahead_step = lookahead.step;
  for (; tiles > 0; --tiles, row += kRows) {
    F32 sets[kSets][kRows][kVectors];
    const float* a[kRows];
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      a[r] = product.a_rows[row + r];
      unrolled<kSets * kVectors>([&](int i) MARQUET_INLINE_LAMBDA {
        sets[i / kVectors][r][i % kVectors] = i < kVectors && !kNarrowSums ? bias[i] : F32{};
      });
    });
    if (product.addend.data != nullptr) {
      const float* addend = product.addend.data + row * product.addend.stride;
      unrolled<kRows * kLinesOf<kVectors>>([&](int i) MARQUET_INLINE_LAMBDA {
        __builtin_prefetch(addend + i % kRows * product.addend.stride + i / kRows * kLineFloats);
      });
    }
    constexpr int kStride = kVectors > kPanelVectors ? kPanel : kWidth;
    const auto* b = static_cast<const Weight*>(product.b);
    const auto* joined_b = static_cast<const Weight*>(product.joined_b);
    const int64_t* offsets = product.a_offsets;
    const auto step = [&](int k) MARQUET_INLINE_LAMBDA {
      const int64_t offset = offsets[k];
      add_outer_product<Accumulator>(
          sets[k % kSets], [&](int r) MARQUET_INLINE_LAMBDA { return a[r][offset]; },
          [&](int v) MARQUET_INLINE_LAMBDA {
            return v < kPanelVectors ? b + k * kStride + v * kLanes : joined_b + k * kLanes;
          });
    };
    for (const int64_t* end = offsets + (product.depth & -kUnroll); offsets != end;) {
      unrolled<kLinesOf<kVectors>>([&](int i) MARQUET_INLINE_LAMBDA { prefetch_to_l2(ahead + i * 64); });
      ahead += ahead_step;
      unrolled<kUnroll>(step);
      offsets += kUnroll;
      b += kUnroll * kStride;
      if constexpr (kVectors > kPanelVectors) joined_b += kUnroll * kLanes;
    }
    _Pragma("GCC unroll 1") for (const int64_t* end = product.a_offsets + product.depth; offsets != end;) {
      step(0);
      ++offsets;
      b += kStride;
      if constexpr (kVectors > kPanelVectors) joined_b += kLanes;
    }
    if constexpr (kNarrowSums) {
      unrolled<kSets * kRows * kVectors>([&](int i) MARQUET_INLINE_LAMBDA {
        F32& sum = sets[i / (kRows * kVectors)][i / kVectors % kRows][i % kVectors];
        sum = i < kRows * kVectors ? Accumulator::widen(sum) + bias[i % kVectors] : Accumulator::widen(sum);
      });
    }
    auto& sums = sets[0];
    MARQUET_UNROLL
    for (int set = 1; set < kSets; ++set) {
      unrolled<kRows * kVectors>([&](int i) MARQUET_INLINE_LAMBDA {
        sums[i / kVectors][i % kVectors] += sets[set][i / kVectors][i % kVectors];
      });
    }
    unrolled<kVectors - 1>([&](int v)
                               MARQUET_INLINE_LAMBDA { store_column(sums, v, product, row, Whole{}); });
    if (product.columns == kWidth) {
      store_column(sums, kVectors - 1, product, row, Whole{});
    } else {
      store_column(sums, kVectors - 1, product, row, Tail(product.columns - (kWidth - kLanes)));
    }
  }
  lookahead.at = ahead;
}

template <class Accumulator, class Weight = float>
void multiply_panel(const PanelProduct& product) {
  with_constant<kWidestVectors>((product.columns + kLanes - 1) / kLanes, [&](auto vectors) {
    constexpr int kVectors = decltype(vectors)::value;
    F32 bias[kVectors] = {};
    if (product.bias != nullptr) {
      for_each_vector(product.columns,
                      [&](int64_t n, auto lanes) { bias[n / kLanes] = load(product.bias + n, lanes); });
    }
    const TileRuns<kRowsFor<kVectors>> runs(product.rows);
    Lookahead lookahead{static_cast<const char*>(product.b), 0};
    if (product.next_b != nullptr) {
      const uint32_t tiles = runs.tiles;
      const uint32_t even_pace = (kUnroll * kVectors * kLanes * sizeof(Weight) + tiles - 1) / tiles;
      constexpr uint32_t kFastest = kLinesOf<kVectors> * 64;
      lookahead = {static_cast<const char*>(product.next_b), even_pace < kFastest ? even_pace : kFastest};
    }
    runs.for_each([&](auto height, int64_t row, int64_t tiles) {
      multiply_tiles<Accumulator, Weight, decltype(height)::value, kVectors>(product, bias, row, tiles,
                                                                             lookahead);
    });
  });
}

// Calls `body(read)` once, where `read(row, column, lanes)` gives a vector of the row with the map applied.
template <class Body>
MARQUET_INLINE void with_affine(const Affine& affine, Body body) {
  const float* scale = affine.scale;
  const float* shift = affine.shift;
  const F32 low = splat(affine.bounds.low);
  const F32 high = splat(affine.bounds.high);
  if (scale == nullptr) {
    body([](const float* row, int64_t n, auto lanes) MARQUET_INLINE_LAMBDA { return load(row + n, lanes); });
  } else if (shift == nullptr) {
    body([=](const float* row, int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
      return clamp(load(row + n, lanes) * load(scale + n, lanes), low, high);
    });
  } else {
    body([=](const float* row, int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
      return clamp(fma(load(row + n, lanes), load(scale + n, lanes), load(shift + n, lanes)), low, high);
    });
  }
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
