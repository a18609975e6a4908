#pragma once

// What the kernels share that read the panels of weight_only.hpp.

#include "backends/cpu/microkernels/simd_float16.hpp"
#include "backends/cpu/microkernels/tile.hpp"
#include "backends/cpu/microkernels/weight_only.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

// Two vectors keep panels narrow enough to be shared evenly among threads. NEON's must be four, for a load
// of the other factor to serve enough products.
inline constexpr int kCodeVectors = kLanes == 4 ? kPanelVectors : 2;
inline constexpr int kCodePanel = kCodeVectors * kLanes;
static_assert(kCodePanel <= kWidestCodePanel && kPanel % kCodePanel == 0);
inline constexpr int kWordRowBytes = kCodeVectors * kVectorBytes;

// A panel's vector `v` of the scales and zero points at the start of a block.
MARQUET_INLINE F32 load_scales(ScaleType type, const uint8_t* block, int v) {
  if (type == ScaleType::kFloat16) return load(reinterpret_cast<const Float16*>(block) + v * kLanes);
  if (type == ScaleType::kFloat32) return load(reinterpret_cast<const float*>(block) + v * kLanes);
  return load(reinterpret_cast<const Bfloat16*>(block) + v * kLanes);
}
MARQUET_INLINE F32 load_zero_points(const QuantizedPanelFormat& format, const uint8_t* block, int v) {
  return to_float(widen(block + format.header_bytes - kCodePanel + v * kLanes));
}

// totals += sums * the block's scales
MARQUET_INLINE void add_scaled(const F32* sums, ScaleType type, const uint8_t* block, F32* totals) {
  const auto add = [&](ScaleType known) MARQUET_INLINE_LAMBDA {
    unrolled<kCodeVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      totals[v] = fma(sums[v], load_scales(known, block, v), totals[v]);
    });
  };
  if (type == ScaleType::kBfloat16) return add(ScaleType::kBfloat16);
  if (type == ScaleType::kFloat16) return add(ScaleType::kFloat16);
  add(ScaleType::kFloat32);
}

MARQUET_INLINE U32 load_words(const uint8_t* row, int v) { return load_as<U32>(row + v * kVectorBytes); }

// Asks for the weights that will be read once memory has had time to answer, in place of the `kBytes` here.
template <int kBytes>
MARQUET_INLINE void prefetch_stream(const uint8_t* here) {
  constexpr int kAhead = 1024;
  unrolled<(kBytes + kLineBytes - 1) / kLineBytes>(
      [&](int line) MARQUET_INLINE_LAMBDA { __builtin_prefetch(here + kAhead + line * kLineBytes); });
}

// Finishes one row of the panel that starts at column `first`.
template <class Input>
MARQUET_INLINE void store_row(const QuantizedProduct<Input>& product, int64_t row, int64_t first,
                              const F32* totals) {
  const auto finish = [&](int v, auto lanes) MARQUET_INLINE_LAMBDA {
    const int64_t n = first + v * kLanes;
    F32 sum = totals[v];
    if (product.bias != nullptr) sum += load(product.bias + n, lanes);
    if (product.addend.data != nullptr)
      sum += load(product.addend.data + row * product.addend.stride + n, lanes);
    store(product.c.data + row * product.c.stride + n, sum, lanes);
  };
  unrolled<kCodeVectors>([&](int v) MARQUET_INLINE_LAMBDA {
    const int64_t left = product.columns - first - v * kLanes;
    if (left >= kLanes) {
      finish(v, Whole{});
    } else if (left > 0) {
      finish(v, Tail(left));
    }
  });
}

// Panels that are read side by side, and one row's totals for each.
struct Streams {
  const uint8_t* first;
  int64_t apart;
  int64_t count;
  F32 (*totals)[kCodeVectors];

  // Calls `body(panel, totals)` for each.
  template <class Body>
  MARQUET_INLINE void for_each(Body body) const {
    const uint8_t* panel = first;
    _Pragma("GCC unroll 1") for (int64_t i = 0; i < count; ++i, panel += apart) body(panel, totals[i]);
  }
};

// Goes through the product's panels as up to kRowStreams streams. `multiply(row, streams)` adds to their
// totals.
template <class Input, class Multiply>
MARQUET_INLINE void stream_panels(const QuantizedProduct<Input>& product, Multiply multiply) {
  const int64_t panel_bytes = product.format.panel_bytes;
  const int64_t panels = (product.columns + kCodePanel - 1) / kCodePanel;
  const int64_t rounds = (panels + kRowStreams - 1) / kRowStreams;
  for (int64_t round = 0; round < rounds; ++round) {
    const int64_t count = (panels - round + rounds - 1) / rounds;
    for (int64_t row = 0; row < product.rows; ++row) {
      F32 totals[kRowStreams][kCodeVectors];
      unrolled<kRowStreams * kCodeVectors>(
          [&](int i) MARQUET_INLINE_LAMBDA { totals[i / kCodeVectors][i % kCodeVectors] = F32{}; });
      multiply(row, Streams{.first = product.b + round * panel_bytes,
                            .apart = rounds * panel_bytes,
                            .count = count,
                            .totals = totals});
      for (int64_t i = 0; i < count; ++i)
        store_row(product, row, (round + i * rounds) * kCodePanel, totals[i]);
    }
  }
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
