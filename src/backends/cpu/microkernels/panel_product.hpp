#pragma once

// The parts of a matrix product that are the same for float32 and 16-bit floats.

#include "backends/cpu/microkernels/lane_products.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

inline constexpr int kUnroll = 4;

// Walks through the next panel at a pace that ends with this one, so memory works while the core does.
struct Lookahead {
  const char* at;
  int64_t step;
};

// Calls `body(sum, address, lanes)` for each vector of a tile, whose first row is at `first`.
template <int kRows, int kVectors, class T, class Body>
MARQUET_INLINE void for_each_sum(F32 (&sums)[kRows][kVectors], T* first, int64_t stride, int64_t columns,
                                 Body body) {
  const auto each_row = [&](auto last_lanes) MARQUET_INLINE_LAMBDA {
    T* row = first;
    MARQUET_UNROLL
    for (int r = 0; r < kRows; ++r, row += stride) {
      MARQUET_UNROLL
      for (int v = 0; v < kVectors - 1; ++v) body(sums[r][v], row + v * kLanes, Whole{});
      body(sums[r][kVectors - 1], row + (kVectors - 1) * kLanes, last_lanes);
    }
  };
  if (__builtin_expect(columns == kVectors * kLanes, 1)) return each_row(Whole{});
  each_row(Tail(columns - (kVectors - 1) * kLanes));
}

template <int kRows, int kVectors>
MARQUET_INLINE void finish_tile(F32 (&sums)[kRows][kVectors], const PanelProduct& product, int64_t row) {
  if (product.addend.data != nullptr) {
    for_each_sum(
        sums, product.addend.data + row * product.addend.stride, product.addend.stride, product.columns,
        [](F32& sum, const float* from, auto lanes) MARQUET_INLINE_LAMBDA { sum += load(from, lanes); });
  }
  clamp_each<kRows * kVectors>(
      product.bounds, [&](int i) MARQUET_INLINE_LAMBDA -> F32& { return sums[i / kVectors][i % kVectors]; });
  for_each_sum(sums, product.c.data + row * product.c.stride, product.c.stride, product.columns,
               [](F32& sum, float* to, auto lanes) MARQUET_INLINE_LAMBDA { store(to, sum, lanes); });
}

template <class Accumulator, class Weight, int kRows, int kVectors, bool kByLane>
__attribute__((noinline)) void multiply_tiles(const PanelProduct& product, const F32* bias, int64_t row,
                                              int64_t tiles, Lookahead& lookahead) {
  // A small tile keeps several sets of sums, for as many steps of the depth.
  constexpr int kSets = kRows * kVectors <= 2 ? 4 : kRows * kVectors <= 6 ? 2 : 1;
  constexpr int kWidth = kVectors * kLanes;
  const char* ahead = lookahead.at;
  const int64_t ahead_step = lookahead.step;
  for (; tiles > 0; --tiles, row += kRows) {
    F32 sets[kSets][kRows][kVectors];
    const float* a[kRows];
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      a[r] = product.a_rows[row + r];
      unrolled<kSets * kVectors>([&](int i) MARQUET_INLINE_LAMBDA {
        sets[i / kVectors][r][i % kVectors] = i < kVectors ? bias[i] : F32{};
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
      if constexpr (kByLane) {
        F32 fours[kRows];
        const int64_t offset = offsets[0];
        MARQUET_UNROLL
        for (int r = 0; r < kRows; ++r) fours[r] = load(a[r] + offset);
        add_lane_products<0>(sets[0], fours, b, kStride);
        add_lane_products<1>(sets[1 % kSets], fours, b, kStride);
        add_lane_products<2>(sets[2 % kSets], fours, b, kStride);
        add_lane_products<3>(sets[3 % kSets], fours, b, kStride);
      } else {
        unrolled<kUnroll>(step);
        b += kUnroll * kStride;
      }
      offsets += kUnroll;
      if constexpr (kVectors > kPanelVectors) joined_b += kUnroll * kLanes;
    }
    _Pragma("GCC unroll 1") for (const int64_t* end = product.a_offsets + product.depth; offsets != end;) {
      step(0);
      ++offsets;
      b += kStride;
      if constexpr (kVectors > kPanelVectors) joined_b += kLanes;
    }
    auto& sums = sets[0];
    MARQUET_UNROLL
    for (int set = 1; set < kSets; ++set) {
      unrolled<kRows * kVectors>([&](int i) MARQUET_INLINE_LAMBDA {
        sums[i / kVectors][i % kVectors] += sets[set][i / kVectors][i % kVectors];
      });
    }
    finish_tile(sums, product, row);
  }
  lookahead.at = ahead;
}

template <class Accumulator, class Weight, bool kByLane>
void multiply_panel_by(const PanelProduct& product) {
  with_constant<kWidestVectors>((product.columns + kLanes - 1) / kLanes, [&](auto vectors) {
    constexpr int kVectors = decltype(vectors)::value;
    F32 bias[kVectors] = {};
    if (product.bias != nullptr) {
      for_each_vector(product.columns,
                      [&](int64_t n, auto lanes) { bias[n / kLanes] = load(product.bias + n, lanes); });
    }
    const TileRuns<kByLane ? kLaneRows<kVectors> : kRowsFor<kVectors>> runs(product.rows);
    Lookahead lookahead{static_cast<const char*>(product.b), 0};
    if (product.next_b != nullptr) {
      const uint32_t tiles = runs.tiles;
      const uint32_t even_pace = (kUnroll * kVectors * kLanes * sizeof(Weight) + tiles - 1) / tiles;
      constexpr uint32_t kFastest = kLinesOf<kVectors> * 64;
      lookahead = {static_cast<const char*>(product.next_b), even_pace < kFastest ? even_pace : kFastest};
    }
    runs.for_each([&](auto height, int64_t row, int64_t tiles) {
      multiply_tiles<Accumulator, Weight, decltype(height)::value, kVectors, kByLane>(product, bias, row,
                                                                                      tiles, lookahead);
    });
  });
}

template <class Accumulator, class Weight = float>
void multiply_panel(const PanelProduct& product) {
  if constexpr (kMultipliesByLane && __is_same(Accumulator, FloatAccumulator)) {
    if (product.a_in_fours) return multiply_panel_by<Accumulator, Weight, true>(product);
  }
  multiply_panel_by<Accumulator, Weight, false>(product);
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
