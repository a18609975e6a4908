#pragma once

#include <functional>

#include "graph/graph.hpp"
#include "marquet/options.hpp"

namespace marquet {

// What the model's backends would rather be given.
struct Preferences {
  // Whether a node of 16-bit floats should become float32.
  std::function<bool(const Node&)> wants_float32;
  // Whether an Einsum should become the products that it stands for.
  std::function<bool(const Node&)> wants_parts;
  // Whether weights in blocks should be encoded float32 constants, and not quantised integers.
  bool reads_encodings = false;
};

// Applies the rewrites that hold on every backend and for every input shape, to this graph but not to its
// nodes' bodies. Inputs keep their ids; outputs and states keep their order, types and meaning. A node that
// takes another's work absorbs its name. `is_sensitive` is for a body whose results must keep their last
// bits and the signs of their zeros.
void simplify(Graph& graph, bool is_sensitive, const Limits& limits, const Preferences& preferences);

// For each node, whether that holds of its results.
std::vector<bool> find_sensitive_nodes(const Graph& graph, bool is_sensitive);

// Drops the nodes that no output or state needs, and the constants that nothing reads.
void remove_dead_code(Graph& graph);

}  // namespace marquet
