#pragma once

#include <functional>

#include "graph/graph.hpp"
#include "marquet/options.hpp"

namespace marquet {

// Applies the rewrites that hold on every backend and for every input shape, to this graph but not to its
// nodes' bodies. Inputs keep their ids; outputs and states keep their order, types and meaning. A node that
// takes another's work absorbs its name. Nodes of 16-bit floats become float32 where `wants_float32` says so.
void simplify(Graph& graph, bool is_body, const Limits& limits,
              const std::function<bool(const Node&)>& wants_float32);

// Drops the nodes that no output or state needs, and the constants that nothing reads.
void remove_dead_code(Graph& graph);

}  // namespace marquet
