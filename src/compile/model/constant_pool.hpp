#pragma once

// The branches of an If often use the same weights, as those of a merged decoder do. But each body is
// imported and simplified by itself, so each has its own constant for what it widens, scales or reads as
// blocks. Weights are packed once for each constant, so equal ones are made one again.

#include "base/growing_map.hpp"
#include "graph/graph.hpp"

namespace marquet {

class ConstantPool {
 public:
  // Replaces the graph's constants with the equal ones that the pool has, and takes in the others.
  void share(Graph& graph);

 private:
  GrowingMap<uint64_t, ConstantPtr> first_by_hash_;
};

}  // namespace marquet
