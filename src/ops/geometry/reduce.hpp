#pragma once

#include "graph/layout.hpp"
#include "ops/op.hpp"

namespace marquet {

// The axes that a Reduce node folds; none when `noop_with_empty_axes` applies. The input's rank must be
// known, and the axes constant or left out.
AxisMask reduced_axes(const Graph& graph, const Node& node);

}  // namespace marquet
