#pragma once

// A Resize as one filter per axis: each output index is a weighted sum of a few input indices.

#include <vector>

#include "ops/op.hpp"

namespace marquet {

enum class ResizeMode : uint8_t { kNearest, kLinear, kCubic };

ResizeMode resize_mode_of(const Node& node);

struct ResizeFilter {
  int64_t input = 1;
  int64_t output = 1;
  // 1 for nearest and for an axis left alone, 2 for linear, 4 for cubic, and more with `antialias`.
  int64_t taps = 1;
  bool identity = false;
  // `taps` for each output index. Indices lie inside the input.
  std::vector<int64_t> indices;
  std::vector<float> weights;
  // Whether some outputs fall outside the input (tf_crop_and_resize), and take `extrapolation_value`. Such an
  // output has weights of 0.
  bool extrapolates = false;
};

// One per axis of the input, for a node with static shapes and an output that is not empty.
std::vector<ResizeFilter> resize_filters_of(const Graph& graph, const Node& node);

}  // namespace marquet
