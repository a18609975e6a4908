#include "compile/select/concat_runs.hpp"

#include <algorithm>

namespace marquet {
namespace {

int axis_of(const Graph& graph, const Node& concat) {
  return normalize_axis(concat.integer("axis"), graph.type(concat.outputs[0]).rank());
}

}  // namespace

void ConcatRuns::note(const Task& task, const std::vector<Placing>& placings) {
  const Graph& graph = schedule_.graph;
  const Node& node = graph.nodes[task.step.nodes[0]];
  if (node.op == Op::kConcat) {
    latest_concat_starting_with_[node.inputs[0]] = &task;
    return;
  }
  const TensorType& whole = graph.type(node.inputs[0]);
  for (size_t i = 0; i < placings.size(); ++i) {
    const TensorType& part = graph.type(node.outputs[i]);
    int cut_axes = 0;
    int axis = 0;
    for (int other = 0; other < whole.rank(); ++other) {
      if (part.shape[other] == whole.shape[other]) continue;
      axis = other;
      ++cut_axes;
    }
    if (cut_axes == 1 && placings[i].step == Dims(whole.shape.size(), 1) && same_quantization(part, whole)) {
      parts_[node.outputs[i]] = {node.inputs[0], task.backend, axis, placings[i].origin[axis]};
    }
  }
}

ConcatRuns::Run ConcatRuns::run_at(const Task& concat, size_t first) const {
  const Graph& graph = schedule_.graph;
  const Node& node = graph.nodes[concat.step.nodes[0]];
  const std::span<const ValueId> rest = std::span(node.inputs).subspan(first);
  const int axis = axis_of(graph, node);
  const TensorType& result = graph.type(node.outputs[0]);

  if (const auto found = latest_concat_starting_with_.find(rest[0]);
      found != latest_concat_starting_with_.end()) {
    const Node& earlier = graph.nodes[found->second->step.nodes[0]];
    const ValueId whole = earlier.outputs[0];
    if (found->second->backend == concat.backend && earlier.inputs.size() <= rest.size() &&
        axis_of(graph, earlier) == axis && same_quantization(graph.type(whole), result) &&
        std::equal(earlier.inputs.begin(), earlier.inputs.end(), rest.begin())) {
      return {whole, earlier.inputs.size()};
    }
  }

  ValueId whole = kNone;
  int64_t covered = 0;
  for (size_t length = 1; length <= rest.size(); ++length) {
    const auto found = parts_.find(rest[length - 1]);
    if (found == parts_.end()) break;
    const Part& part = found->second;
    if (length == 1) whole = part.whole;
    if (part.whole != whole || part.backend != concat.backend || part.axis != axis || part.origin != covered)
      break;
    covered += graph.type(rest[length - 1]).shape[axis];
    if (covered == graph.type(whole).shape[axis]) return {whole, length};
  }
  return {rest[0], 1};
}

}  // namespace marquet
