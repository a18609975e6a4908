#include "compile/select/parts.hpp"

#include <algorithm>

#include "ops/geometry/windows.hpp"

namespace marquet {
namespace {

int axis_of(const Graph& graph, const Node& node) {
  return normalize_axis(node.integer("axis"), graph.type(node.outputs[0]).rank());
}

std::vector<SizedPlacing> placings_of(const Selection& selection, const Node& node) {
  if (const auto found = selection.slices.find(node.outputs[0]); found != selection.slices.end())
    return {found->second};
  std::vector<SizedPlacing> placings;
  for (const Placing& placing : placings_of(selection.graph, node))
    placings.push_back({sizes_of(placing.origin), placing.step});
  if (node.op == Op::kSlice || node.attribute("origins") != nullptr) return placings;
  const std::vector<ValueId>& parts = node.op == Op::kConcat ? node.inputs : node.outputs;
  const int axis = axis_of(selection.graph, node);
  for (size_t i = 1; i < parts.size(); ++i)
    placings[i].origin[axis] = placings[i - 1].origin[axis] + selection.shapes[parts[i - 1]][axis];
  return placings;
}

class ConcatRuns {
 public:
  struct Run {
    ValueId whole = kNone;
    size_t length = 0;
  };

  explicit ConcatRuns(const Selection& selection) : graph_(selection.graph), shapes_(selection.shapes) {}

  // Window tasks are noted in the order in which they run.
  void note(const Task& task, const std::vector<SizedPlacing>& placings) {
    const Node& node = graph_.nodes[task.step.nodes[0]];
    if (node.op == Op::kConcat) {
      latest_concat_starting_with_[node.inputs[0]] = &task;
      return;
    }
    for (size_t i = 0; i < placings.size(); ++i)
      parts_[node.outputs[i]] = {node.inputs[0], task.backend, placings[i]};
  }

  // The run of the concat's inputs that starts at `first`. It may be that input alone.
  Run run_at(const Task& concat, size_t first) const {
    const Node& node = graph_.nodes[concat.step.nodes[0]];
    const std::span<const ValueId> rest = std::span(node.inputs).subspan(first);
    const int axis = axis_of(graph_, node);
    if (const auto found = latest_concat_starting_with_.find(rest[0]);
        found != latest_concat_starting_with_.end()) {
      const Node& earlier = graph_.nodes[found->second->step.nodes[0]];
      const ValueId whole = earlier.outputs[0];
      if (found->second->backend == concat.backend && earlier.inputs.size() <= rest.size() &&
          axis_of(graph_, earlier) == axis &&
          same_quantization(graph_.type(whole), graph_.type(node.outputs[0])) &&
          std::equal(earlier.inputs.begin(), earlier.inputs.end(), rest.begin())) {
        return {whole, earlier.inputs.size()};
      }
    }
    // Sizes are compared only once there are two parts, since each comparison narrows the size class.
    const Part* head = part_of(rest[0]);
    const Part* second = rest.size() > 1 ? part_of(rest[1]) : nullptr;
    if (head == nullptr || second == nullptr || head->whole != second->whole) return {rest[0], 1};
    Size covered = 0;
    for (size_t length = 1; length <= rest.size(); ++length) {
      const ValueId value = rest[length - 1];
      const Part* part = part_of(value);
      if (part == nullptr || part->whole != head->whole || part->backend != concat.backend ||
          !is_cut_along(value, *part, axis) || part->placing.origin[axis] != covered) {
        break;
      }
      covered = covered + shapes_[value][axis];
      if (covered == shapes_[head->whole][axis]) return {head->whole, length};
    }
    return {rest[0], 1};
  }

 private:
  struct Part {
    ValueId whole;
    BackendId backend;
    SizedPlacing placing;
  };

  const Part* part_of(ValueId value) const {
    const auto found = parts_.find(value);
    return found == parts_.end() ? nullptr : &found->second;
  }

  // Whether it is whole on the other axes, and takes every element on this one.
  bool is_cut_along(ValueId value, const Part& part, int axis) const {
    for (int other = 0; other < std::ssize(shapes_[value]); ++other) {
      if (part.placing.step[other] != 1 ||
          (other != axis && shapes_[value][other] != shapes_[part.whole][other]))
        return false;
    }
    return same_quantization(graph_.type(value), graph_.type(part.whole));
  }

  const Graph& graph_;
  const std::vector<Sizes>& shapes_;
  std::unordered_map<ValueId, Part> parts_;
  std::unordered_map<ValueId, const Task*> latest_concat_starting_with_;
};

}  // namespace

void place_parts(Selection& selection, bool joins_runs) {
  ConcatRuns runs(selection);
  for (Task& task : selection.tasks) {
    const Node& node = selection.graph.nodes[task.step.nodes[0]];
    if (!task.is_window || node.def->is(kReshapes) || node.op == Op::kTranspose) continue;
    const std::vector<SizedPlacing> placings = placings_of(selection, node);
    task.first_placing = static_cast<int32_t>(selection.placings.size());
    if (node.op == Op::kConcat) task.step.inputs.clear();
    for (size_t i = 0; i < placings.size(); i += task.run_lengths.back()) {
      selection.placings.push_back(placings[i]);
      ConcatRuns::Run run{kNone, 1};
      if (node.op == Op::kConcat) {
        run = joins_runs ? runs.run_at(task, i) : ConcatRuns::Run{node.inputs[i], 1};
        task.step.inputs.push_back({run.whole, selection.orders[run.whole], kAllAxes});
      }
      task.run_lengths.push_back(run.length);
    }
    runs.note(task, placings);
  }
}

}  // namespace marquet
