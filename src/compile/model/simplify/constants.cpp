// Rewrites that compute at load what doesn't depend on a run.

#include <algorithm>

#include "compile/model/simplify/rules.hpp"
#include "graph/convert.hpp"
#include "ops/apply.hpp"

namespace marquet {
namespace {

// Runs a node whose inputs but the first are constants on a list of sizes, in a graph of its own.
ConstantPtr evaluate_on(const Rewriter& rewriter, const Node& node, ConstantPtr sizes) {
  Graph trial;
  GraphBuilder builder(trial, rewriter.build.limits());
  std::vector<ValueId> inputs{builder.constant(std::move(sizes))};
  for (const ValueId input : std::span(node.inputs).subspan(1)) {
    if (input != kNone && !rewriter.graph.constant(input)) return nullptr;
    inputs.push_back(input == kNone ? kNone : builder.constant(rewriter.graph.values[input].constant));
  }
  try {
    const ValueId result = builder.op(node.op, std::move(inputs), node.attributes);
    return trial.values[result].constant;
  } catch (const Error&) {
    return nullptr;
  }
}

// What a Shape node gives, with kUnknown for the open sizes.
ConstantPtr partial_shape(const Rewriter& rewriter, const Node& node) {
  const TensorType& type = rewriter.type(node.inputs[0]);
  if (!type.ranked) return nullptr;
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + type.rank() : axis, 0, type.rank());
  };
  const int64_t start = bound(node.integer("start"));
  const Ints sizes(type.shape.begin() + start,
                   type.shape.begin() + std::max(start, bound(node.integer("end", type.rank()))));
  return std::make_shared<Constant>(Tensor::copy_of(TensorView(sizes, {std::ssize(sizes)})));
}

}  // namespace

bool fold_constants(Rewriter& rewriter, Node& node) {
  const Graph& graph = rewriter.graph;
  return can_fold(graph, node) &&
         (widens_constant(graph, node) || !is_too_slow_to_fold(graph, node, rewriter.build.limits())) &&
         rewriter.fold(node);
}

bool fold_known_sizes(Rewriter& rewriter, Node& node) {
  ConstantPtr sizes;
  if (node.op == Op::kShape) {
    sizes = partial_shape(rewriter, node);
  } else if (node.op == Op::kGather || node.op == Op::kSlice) {
    const Node* shape = rewriter.producer(node.inputs[0], Op::kShape);
    if (shape) sizes = partial_shape(rewriter, *shape);
    if (sizes) sizes = evaluate_on(rewriter, node, sizes);
  }
  if (!sizes) return false;
  const Ints values = integers_of(*sizes);
  return std::find(values.begin(), values.end(), kUnknown) == values.end() &&
         rewriter.replace(node, rewriter.build.constant(sizes));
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
