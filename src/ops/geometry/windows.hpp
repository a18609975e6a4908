#pragma once

// The geometry of the operators that only rearrange memory, shared by their kernels and the planner.

#include "ops/op.hpp"

namespace marquet {

// Where a part lies on a whole of the same rank: its element i is the whole's origin + i * step on each axis.
struct Placing {
  Dims origin;
  Dims step;
};

// For a Slice or a Split, each output on input 0; for a Concat, each input on the output. Shapes are static.
std::vector<Placing> placings_of(const Graph& graph, const Node& node);

// For each output axis of a Transpose, the input's.
Dims permutation_of(const Node& node, int rank);

}  // namespace marquet
