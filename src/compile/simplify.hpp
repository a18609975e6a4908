#pragma once

#include "graph/graph.hpp"
#include "marquet/options.hpp"

namespace marquet {

// Applies the rewrites that hold on every backend and for every input shape, to this graph but not to its
// nodes' bodies. Inputs keep their ids; outputs and states keep their order, types and meaning. A node that
// takes another's work absorbs its name.
void simplify(Graph& graph, const Limits& limits);

// Drops the nodes that no output or state needs, and the constants that nothing reads.
void remove_dead_code(Graph& graph);

}  // namespace marquet
