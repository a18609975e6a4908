#include "compile/select/fuse/fuse.hpp"

#include <algorithm>

#include "base/interruption.hpp"
#include "compile/select/fuse/rules.hpp"

namespace marquet {
namespace {

// The first that gives a group wins.
constexpr fusion::Rule* kRules[] = {
    fusion::projections,   fusion::product,     fusion::product_with_prologue,
    fusion::normalization, fusion::lookup,      fusion::epilogue,
    fusion::shuffle,       fusion::elementwise,
};

}  // namespace

void fuse(const Graph& graph, const Uses& uses, std::span<const NodeId> nodes, const Backend& backend,
          Groups& groups) {
  if (!backend.takes_groups()) return;
  const fusion::Scope scope{
      .graph = graph, .uses = uses, .nodes = nodes, .groups = groups, .backend = backend};
  const auto try_rule = [&](fusion::Rule* rule, NodeId id) {
    const fusion::GroupPtr group = groups[id] == nullptr ? rule(scope, id) : nullptr;
    if (group == nullptr) return;
    for (const NodeId member : group->nodes) groups[member] = group;
  };
  // Attention has the first pick of the nodes before it, which may pass over a whole cache.
  for (const NodeId id : nodes) try_rule(fusion::attention, id);
  for (const NodeId id : nodes) {
    check_interruption();
    for (fusion::Rule* rule : kRules) try_rule(rule, id);
  }
}

const Group* open_group(const Groups& groups, const Lowering& lowering, NodeId node) {
  const Group* group = groups[node].get();
  const auto is_open = [&](NodeId member) { return lowering.is_open(member); };
  return group != nullptr && std::all_of(group->nodes.begin(), group->nodes.end(), is_open) ? group : nullptr;
}

}  // namespace marquet
