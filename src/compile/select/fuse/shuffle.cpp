// A Concat of two halves, and the channel shuffle after it.

#include <utility>

#include "compile/select/fuse/rules.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet::fusion {

GroupPtr shuffle(const Scope& scope, NodeId id) {
  const Node& concat = scope.graph.nodes[id];
  if (concat.op != Op::kConcat || concat.inputs.size() != 2) return nullptr;
  ShuffleGroup group(scope.graph, id);
  const auto dealt = scope.after(group.result, reshape(transpose(reshape(x))));
  if (!dealt) return nullptr;
  group.axis = normalize_axis(concat.integer("axis"), scope.graph.type(group.result).rank());
  const Node& swap = scope.graph.nodes[dealt->nodes[1]];
  Dims permutation = permutation_of(swap, scope.graph.type(swap.inputs[0]).rank());
  if (std::ssize(permutation) < group.axis + 2) return nullptr;
  std::swap(permutation[group.axis], permutation[group.axis + 1]);
  append(group, *dealt);
  return Order(permutation).row_major() ? offer(scope, std::move(group)) : nullptr;
}

}  // namespace marquet::fusion
