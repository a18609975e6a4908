#pragma once

// The fusion pass. It goes through a partition in order, and at each node that is in no group yet, it offers
// the backend the largest group that it finds there, then smaller ones. What is refused stays free for the
// groups of later nodes.

#include <memory>
#include <span>
#include <vector>

#include "backend_api/backend.hpp"

namespace marquet {

// For each node of a graph, the group that it is in, or null.
using Groups = std::vector<std::shared_ptr<const Group>>;

// Fills in the groups of one partition, whose nodes are sorted and have none yet.
void fuse(const Graph& graph, const Uses& uses, std::span<const NodeId> nodes, const Backend& backend,
          Groups& groups);

// What Lowering::group() returns.
const Group* open_group(const Groups& groups, const Lowering& lowering, NodeId node);

}  // namespace marquet
