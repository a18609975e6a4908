#include "compile/select/specialize.hpp"

#include <algorithm>

#include "base/interruption.hpp"
#include "ops/apply.hpp"
#include "ops/sizes.hpp"

namespace marquet {
namespace {

// Makes the node's outputs constants if they can be had now, and says whether it did.
bool settle(Graph& graph, const Node& node, bool has_backend, const Limits& limits, int64_t& folded_bytes) {
  infer_types(graph, node, limits);
  const bool foldable = can_fold(graph, node);
  const bool slow = foldable && is_too_slow_to_fold(graph, node, limits);
  if (slow && !has_backend) {
    fail(Fault::kLimit, node.label(), ": folding it takes more arithmetic than the folded_bytes limit of ",
         limits.folded_bytes, " allows");
  }
  if (foldable && !slow) {
    for (const ValueId output : node.outputs)
      folded_bytes += std::max<int64_t>(graph.type(output).bytes(), 0);
    if (folded_bytes > limits.folded_bytes) {
      fail(Fault::kLimit, node.label(), ": its result would pass the folded_bytes limit of ",
           limits.folded_bytes);
    }
    fold(graph, node, limits);
    return true;
  }
  bool empty = true;
  for (const ValueId output : node.outputs) {
    if (!graph.type(output).is_static())
      unsupported(node.label(), ": its output's shape can't be worked out");
    empty &= graph.type(output).count() == 0;
  }
  if (!empty) return false;
  for (const ValueId output : node.outputs) {
    Value& value = graph.values[output];
    value.constant = std::make_shared<Constant>(Tensor(value.type.dtype, value.type.shape));
  }
  return true;
}

}  // namespace

Specialized specialize(const Stage& segment, const PlanRequest& request, const Limits& limits) try {
  Specialized result;
  Graph& graph = result.graph;
  graph.values = segment.graph.values;
  graph.inputs = segment.graph.inputs;
  graph.outputs = segment.graph.outputs;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    Value& value = graph.values[graph.inputs[i]];
    value.type = TensorType(value.type.dtype, request.inputs[i].shape, value.type.quantization);
    check_quantization(value.type);
    if (value.type.count() == 0 && nominal_bytes(value.type.dtype, value.type.shape) > limits.memory_bytes) {
      fail(Fault::kLimit, "tensor ", Quoted{value.name}, " is empty, but its shape ", value.type.shape,
           " would pass the memory_bytes limit of ", limits.memory_bytes);
    }
    if (segment.decides_shapes[i]) value.constant = std::make_shared<Constant>(request.inputs[i].elements);
  }

  const std::vector<Node>& nodes = segment.graph.nodes;
  std::vector<bool> kept(nodes.size());
  int64_t folded_bytes = 0;
  for (size_t id = 0; id < nodes.size(); ++id) {
    check_interruption();
    kept[id] = !settle(graph, nodes[id], segment.assignments[id].backend != kNone, limits, folded_bytes);
  }

  // A node whose result was read for its shape alone is no longer needed.
  std::vector<bool> needed(graph.values.size());
  for (const ValueId output : graph.outputs) needed[output] = true;
  for (size_t id = nodes.size(); id-- > 0;) {
    const Node& node = nodes[id];
    kept[id] = kept[id] && std::any_of(node.outputs.begin(), node.outputs.end(),
                                       [&](ValueId output) { return needed[output]; });
    for (const ValueId input : node.inputs) {
      if (kept[id] && input != kNone) needed[input] = true;
    }
  }
  graph.nodes.reserve(std::count(kept.begin(), kept.end(), true));
  for (NodeId id = 0; id < std::ssize(nodes); ++id) {
    if (!kept[id]) continue;
    graph.nodes.push_back(nodes[id]);
    result.origin.push_back(id);
  }
  return result;
} catch (const InvalidModel& error) {
  // The graph passed these rules when it was made, with the sizes that were known then.
  throw InvalidInput(error.what());
}

}  // namespace marquet
