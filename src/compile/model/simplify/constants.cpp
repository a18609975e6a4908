// Rewrites that compute at load what doesn't depend on a run.

#include "compile/model/simplify/rules.hpp"
#include "ops/apply.hpp"

namespace marquet {

bool fold_constants(Rewriter& rewriter, Node& node) {
  const Graph& graph = rewriter.graph;
  return can_fold(graph, node) &&
         (widens_constant(graph, node) || !is_too_slow_to_fold(graph, node, rewriter.build.limits())) &&
         rewriter.fold(node);
}

bool inline_known_branch(Rewriter& rewriter, Node& node) {
  const std::optional<double> condition = node.op == Op::kIf ? rewriter.scalar(node.inputs[0]) : std::nullopt;
  if (!condition) return false;
  const Graph& body = *node.bodies[*condition != 0 ? 0 : 1];
  Graph& graph = rewriter.graph;
  if (graph.values.size() + body.values.size() > INT32_MAX) return false;
  std::vector<ValueId> outer(body.values.size(), kNone);
  for (size_t i = 0; i < body.inputs.size(); ++i) outer[body.inputs[i]] = node.inputs[1 + i];
  for (size_t value = 0; value < outer.size(); ++value) {
    if (outer[value] != kNone) continue;
    outer[value] = static_cast<ValueId>(graph.values.size());
    graph.values.push_back(body.values[value]);
    // The body's shapes follow from its declared inputs, which bind nothing; the sweep infers them again.
    if (Value& copy = graph.values.back(); !copy.constant) {
      copy.type.ranked = false;
      copy.type.shape.clear();
    }
  }
  std::vector<Node> nodes = body.nodes;
  for (Node& part : nodes) {
    for (ValueId& input : part.inputs) input = input == kNone ? kNone : outer[input];
    for (ValueId& output : part.outputs) output = outer[output];
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    Node& link = nodes.emplace_back();
    link.become(Op::kIdentity);
    link.name = node.name;
    link.inputs = {outer[body.outputs[i]]};
    link.outputs = {node.outputs[i]};
  }
  return rewriter.expand(node, std::move(nodes));
}

}  // namespace marquet
