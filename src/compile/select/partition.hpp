#pragma once

// Groups nodes so that no path leaves a group and comes back. Both functions take time linear in the graph.

#include <span>
#include <vector>

#include "graph/graph.hpp"

namespace marquet {

// The fewest such groups that hold just the selected nodes, in an order in which they can run.
std::vector<std::vector<NodeId>> select_groups(const Graph& graph, const Uses& uses,
                                               const std::vector<bool>& selected);

struct Partition {
  int32_t backend = kNone;
  std::vector<NodeId> nodes;  // Ascending.
};

// Partitions of all nodes by their backend, in an order in which they can run. With two backends they are
// the fewest possible, and on a tie the lower-numbered backend has the fewer. With more, no two can be
// merged.
std::vector<Partition> partition(const Graph& graph, const Uses& uses, std::span<const int32_t> backend_of);

}  // namespace marquet
