#pragma once

// The geometry of Pad, shared by its kernels and the rewrites that fold it.

#include "ops/op.hpp"

namespace marquet {

enum class PadMode : uint8_t { kConstant, kEdge, kReflect, kSymmetric, kWrap };

// Elements added on each axis of the input. A negative count removes elements, before any are added.
struct Padding {
  PadMode mode = PadMode::kConstant;
  Dims before;
  Dims after;
};

// None unless the input's rank is known and the pads and axes are constant.
std::optional<Padding> padding_of(const Graph& graph, const Node& node);

// The real number that a constant Pad adds, if it is known.
std::optional<double> pad_value_of(const Graph& graph, const Node& node);

// The index in [0, size) whose element stands at `index`, which may lie outside; kNone for the constant.
int64_t pad_source(PadMode mode, int64_t index, int64_t size);

}  // namespace marquet
