#include "api/decoder/spare_rows.hpp"

#include <algorithm>
#include <array>

#include "ops/geometry/group_query.hpp"

namespace marquet::decoding {
namespace {

bool is_group_query(const Node& node) { return node.op == Op::kGroupQueryAttention; }

bool keeps_caches_to_itself(const Graph& graph, const Uses& uses, const Node& node) {
  // A layer may attend over an earlier layer's cache.
  const auto is_cache = [&](ValueId value) {
    return std::ranges::any_of(
        graph.states, [&](const State& state) { return state.before == value || state.after == value; });
  };
  const auto is_private = [&](ValueId value) {
    return std::ranges::all_of(uses.consumers(value),
                               [&](NodeId reader) { return is_group_query(graph.nodes[reader]); });
  };
  const std::array pasts{node.input(kGroupPastKey), node.input(kGroupPastValue)};
  return node.input(kGroupBias) == kNone && node.input(kGroupQueryCounts) == kNone &&
         std::ranges::all_of(pasts, is_cache) && std::ranges::all_of(pasts, is_private) &&
         std::ranges::all_of(std::span(node.outputs).subspan(1), is_private);
}

}  // namespace

bool allow_spare_rows(GraphBuilder& builder, std::vector<Role>& roles) {
  Graph& graph = builder.graph();
  const Uses uses(graph);
  const auto is_obstacle = [&](const Node& node) {
    return is_group_query(node) &&
           (graph.constant(node.inputs[kGroupTotal]) || !keeps_caches_to_itself(graph, uses, node));
  };
  if (std::ranges::none_of(graph.nodes, is_group_query) || std::ranges::any_of(graph.nodes, is_obstacle))
    return false;
  const ValueId length = builder.input(TensorType(DType::kInt64, {1}));
  const ValueId rows = builder.input(TensorType(DType::kInt64, {1}));
  roles.insert(roles.end(), {Role::kTotalLength, Role::kCacheRows});
  for (Node& node : graph.nodes) {
    if (!is_group_query(node)) continue;
    node.inputs[kGroupLengths] = length;
    node.inputs[kGroupTotal] = rows;
  }
  return true;
}

}  // namespace marquet::decoding
