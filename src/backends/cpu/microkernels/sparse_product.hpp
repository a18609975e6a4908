#pragma once

// Products that skip the zeros of their left side. A tile is one row by many vectors, so each multiply-add
// loads its own weights, which the first cache can just keep up with.

#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

#if defined(__AVX2__)

// A bit for each lane. NaN is not zero.
MARQUET_INLINE uint64_t nonzero_lanes(F32 value) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(value, F32{}, _CMP_NEQ_UQ);
#else
  return static_cast<uint32_t>(_mm256_movemask_ps(_mm256_cmp_ps(value, F32{}, _CMP_NEQ_UQ)));
#endif
}

inline int64_t find_nonzeros(const Strip& a, uint64_t* masks) {
  int64_t count = 0;
  for (int64_t r = 0; r < a.rows; ++r) {
    const float* row = a.data[r] + a.offset;
    uint64_t mask = 0;
    if (a.length == kMaskBits) {
      unrolled<kMaskBits / kLanes>(
          [&](int v) MARQUET_INLINE_LAMBDA { mask |= nonzero_lanes(load(row + v * kLanes)) << v * kLanes; });
    } else {
      for_each_vector(a.length, [&](int64_t k, auto lanes) MARQUET_INLINE_LAMBDA {
        mask |= nonzero_lanes(load(row + k, lanes)) << k;
      });
    }
    masks[r] = mask;
    count += __builtin_popcountll(mask);
  }
  return count;
}

template <int kVectors>
MARQUET_INLINE void add_scaled_weights(F32 (&sums)[kVectors], const SparseProduct& product, const float* row,
                                       uint64_t mask) {
  constexpr int kLastPanel = (kVectors - 1) / kPanelVectors;
  constexpr int kLastWidth = (kVectors - kLastPanel * kPanelVectors) * kLanes;
  const int64_t stride = product.panel_stride;
  for (; mask != 0; mask &= mask - 1) {
    const uint64_t k = __builtin_ctzll(mask);
    const F32 element = splat(row[k]);
    const float* b = product.b + k * kPanel;
    unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      if (v > 0 && v % kPanelVectors == 0) b += stride;
      if (kLastWidth < kPanel && v == kLastPanel * kPanelVectors) b = product.last_b + k * kLastWidth;
      // An indexed address would split each multiply-add in two on Intel's cores.
      if (v % kPanelVectors == 0) asm("" : "+r"(b));
      sums[v] = fma(element, load(b + v % kPanelVectors * kLanes), sums[v]);
    });
  }
}

template <int kVectors>
__attribute__((noinline)) void multiply_sparse_rows(const SparseProduct& given) {
  constexpr int kPanels = (kVectors + kPanelVectors - 1) / kPanelVectors;
  constexpr int kLast = kVectors - 1;
  const SparseProduct product = given;
  const Strip& a = product.a;
  const Tail last_lanes(product.columns - kLast * kLanes);
  const bool is_whole = product.columns == kVectors * kLanes;
  const uint64_t all = ~uint64_t{0} >> (kMaskBits - a.length);
  const char* ahead = reinterpret_cast<const char*>(product.next_b);
  int64_t lines_left = ahead == nullptr ? 0 : a.length * kLinesOf<kPanelVectors>;
  const int64_t lines_each = (lines_left + a.rows - 1) / a.rows;
  // Zero times an infinite weight is NaN. So the first row skips nothing, and nor do the others unless its
  // sums show that all the weights are finite.
  uint64_t kept = all;
  for (int64_t r = 0; r < a.rows; ++r) {
    const float* addend = product.addend.data + r * product.addend.stride;
    float* c = product.c.data + r * product.c.stride;
    const float* next_row = a.data[at_most(r + 2, a.rows - 1)] + a.offset;
    unrolled<kMaskBits / kLineFloats>(
        [&](int i) MARQUET_INLINE_LAMBDA { __builtin_prefetch(next_row + i * kLineFloats); });
    const float* wanted = product.addend.data != nullptr ? addend + product.addend.stride : c;
    unrolled<kLinesOf<kVectors>>([&](int i)
                                     MARQUET_INLINE_LAMBDA { __builtin_prefetch(wanted + i * kLineFloats); });
    for (int64_t i = at_most(lines_each, lines_left); i > 0; --i, --lines_left, ahead += kLineBytes) {
      unrolled<kPanels>([&](int p) MARQUET_INLINE_LAMBDA {
        prefetch_to_l2(ahead + p * product.panel_stride * sizeof(float));
      });
    }
    F32 sums[kVectors] = {};
    add_scaled_weights(sums, product, a.data[r] + a.offset, product.masks[r] | kept);
    if (r == 0) {
      F32 zeros{};
      unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { zeros += sums[v] * 0.0F; });
      if (nonzero_lanes(zeros) == 0) kept = 0;
    }
    const auto add = [&](const float* from) MARQUET_INLINE_LAMBDA {
      unrolled<kLast>([&](int v) MARQUET_INLINE_LAMBDA { sums[v] += load(from + v * kLanes); });
      sums[kLast] += is_whole ? load(from + kLast * kLanes) : load(from + kLast * kLanes, last_lanes);
    };
    if (product.bias != nullptr) add(product.bias);
    if (product.addend.data != nullptr) add(addend);
    clamp_each<kVectors>(product.bounds, [&](int v) MARQUET_INLINE_LAMBDA -> F32& { return sums[v]; });
    unrolled<kLast>([&](int v) MARQUET_INLINE_LAMBDA { store(c + v * kLanes, sums[v]); });
    is_whole ? store(c + kLast * kLanes, sums[kLast]) : store(c + kLast * kLanes, sums[kLast], last_lanes);
  }
}

inline void multiply_sparse(const SparseProduct& product) {
  with_constant<kMostSparseVectors>((product.columns + kLanes - 1) / kLanes, [&](auto vectors) {
    multiply_sparse_rows<decltype(vectors)::value>(product);
  });
}

inline constexpr SparseKernels kSparseKernels{.find_nonzeros = find_nonzeros, .multiply = multiply_sparse};

#else

// Small Arm cores load half as fast as they multiply.
inline constexpr SparseKernels kSparseKernels{};

#endif

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
