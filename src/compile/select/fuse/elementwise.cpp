// The elementwise nodes that one pass over their operands can do.

#include <algorithm>

#include "compile/select/fuse/rules.hpp"
#include "ops/op.hpp"

namespace marquet::fusion {
namespace {

constexpr size_t kMostNodes = 24;

bool is_plain_elementwise(const Graph& graph, const Node& node) {
  const auto is_plain = [&](ValueId value) {
    return value == kNone || (graph.type(value).is_tensor() && !graph.type(value).quantization);
  };
  return node.def->is(kElementwise) && node.outputs.size() == 1 && is_plain(node.outputs[0]) &&
         std::all_of(node.inputs.begin(), node.inputs.end(), is_plain);
}

// A group is complete when only its last node's result is needed elsewhere. It then can't be part of a cycle
// of steps.
class Growth {
 public:
  Growth(const Scope& scope, NodeId first) : scope_(scope), group_(scope.graph, first) {}

  // Offers the group each time that it is complete, until it is refused.
  GroupPtr grow() {
    size_t accepted = 1;
    for (NodeId next = first_reader(); next != kNone && admit(next, 0); next = first_reader()) {
      if (!is_complete()) continue;
      group_.result = result(next);
      if (!scope_.backend.accepts(scope_.graph, group_)) break;
      accepted = group_.nodes.size();
    }
    if (accepted == 1) return nullptr;
    group_.nodes.resize(accepted);
    group_.result = result(group_.nodes.back());
    return std::make_shared<ElementwiseGroup>(std::move(group_));
  }

 private:
  ValueId result(NodeId id) const { return scope_.graph.nodes[id].outputs[0]; }
  bool has(NodeId id) const {
    return std::find(group_.nodes.begin(), group_.nodes.end(), id) != group_.nodes.end();
  }
  // Whether the pass has yet to come to the node.
  bool is_ahead(NodeId id) const { return id > group_.main() && scope_.is_free(id); }

  NodeId first_reader() const {
    NodeId first = kNone;
    for (const NodeId id : group_.nodes) {
      for (const NodeId reader : scope_.uses.consumers(result(id))) {
        if (has(reader)) continue;
        if (first == kNone || reader < first) first = reader;
        break;
      }
    }
    return first;
  }

  bool is_complete() const {
    return std::all_of(group_.nodes.begin(), group_.nodes.end() - 1, [&](NodeId id) {
      const std::span<const NodeId> readers = scope_.uses.consumers(result(id));
      return !scope_.uses.is_output(result(id)) && !readers.empty() && readers.size() <= 2 * kMostNodes &&
             std::all_of(readers.begin(), readers.end(), [&](NodeId reader) { return has(reader); });
    });
  }

  // Adds the node, after those that make its full-sized inputs. If one of them is other work that lies ahead,
  // the node is left: that work may fuse it, and its axis order is not known.
  bool admit(NodeId id, size_t depth) {
    const Graph& graph = scope_.graph;
    const Node& candidate = graph.nodes[id];
    if (group_.nodes.size() + depth >= kMostNodes || !is_ahead(id) ||
        !is_plain_elementwise(graph, candidate) || scope_.shape(result(id)) != scope_.shape(group_.result)) {
      return false;
    }
    for (const ValueId input : candidate.inputs) {
      const NodeId producer = input == kNone ? kNone : scope_.uses.producer(input);
      if (!has(producer) && is_ahead(producer) &&
          graph.type(input).count() == graph.type(result(id)).count() && !admit(producer, depth + 1)) {
        return false;
      }
    }
    group_.nodes.push_back(id);
    return true;
  }

  const Scope& scope_;
  ElementwiseGroup group_;
};

}  // namespace

GroupPtr elementwise(const Scope& scope, NodeId id) {
  return is_plain_elementwise(scope.graph, scope.graph.nodes[id]) ? Growth(scope, id).grow() : nullptr;
}

}  // namespace marquet::fusion
