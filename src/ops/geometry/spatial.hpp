#pragma once

// The resolved geometry of convolutions and pools, shared by their rules and every backend's kernels.

#include <algorithm>
#include <array>
#include <span>

#include "ops/op.hpp"

namespace marquet {

// The indices from `begin` up to `end`, which is never less.
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// Those i below `count` for which start + i * step lies in [0, limit). The step is positive.
inline Interval steps_inside(int64_t start, int64_t step, int64_t count, int64_t limit) {
  const int64_t begin = std::min(start < 0 ? (-start - 1) / step + 1 : 0, count);
  const int64_t end = start < limit ? (limit - start - 1) / step + 1 : 0;
  return {begin, std::clamp(end, begin, count)};
}

// Output o reads input o * stride - pad_before + tap * dilation. In a ConvTranspose or MaxUnpool the two
// change places, and the pads may be negative.
struct SpatialAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;  // As asked for: with `ceil_mode`, the last window may reach beyond it.

  int64_t reach() const { return (kernel - 1) * dilation + 1; }
  int64_t position(int64_t index, int64_t tap) const { return index * stride - pad_before + tap * dilation; }
  // The taps of an output that fall on the input.
  Interval taps_of(int64_t index) const { return steps_inside(position(index, 0), dilation, kernel, input); }
  // The outputs for which a tap falls on the input.
  Interval outputs_of(int64_t tap) const { return steps_inside(position(0, tap), stride, output, input); }
};

// Sizes that the shapes leave open are kUnknown, and pads that depend on them mean nothing.
struct Spatial {
  int64_t batch = 1;
  int64_t channels = 1;  // Of the input, in all groups.
  int64_t filters = 1;   // The output's channels.
  int64_t groups = 1;    // 1 for a pool.
  bool channels_last = false;
  int rank = 0;  // Of `axes`.
  std::array<SpatialAxis, kMaxRank - 2> axes{};

  // One field of every axis: sizes(&SpatialAxis::kernel).
  Dims sizes(int64_t SpatialAxis::* field) const;
  int64_t product(int64_t SpatialAxis::* field) const { return element_count(sizes(field)); }
  Shape output_shape() const;
};

// For a Conv, ConvInteger, DeformConv, ConvTranspose, MaxPool, AveragePool, LpPool or MaxUnpool whose input
// and weights have known ranks. Throws if the attributes don't fit the shapes. The second allocates nothing.
Spatial spatial_of(const Graph& graph, const Node& node);
Spatial spatial_of(const Node& node, std::span<const int64_t> input, std::span<const int64_t> weights = {});

}  // namespace marquet
