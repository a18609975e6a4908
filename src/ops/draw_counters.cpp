#include "ops/draw_counters.hpp"

#include <algorithm>

#include "ops/reference/control_flow.hpp"

namespace marquet {
namespace {

// Counters as they enter and leave a graph or a node.
struct Counters {
  std::vector<ValueId> before;
  std::vector<ValueId> after;
};

bool lacks_counter(const Node& node) {
  if (node.def->is(kRandom)) return node.attribute("seed") != nullptr && node.input(1) == kNone;
  return std::ranges::any_of(
      node.bodies, [](const auto& body) { return std::ranges::any_of(body->nodes, lacks_counter); });
}

std::vector<ValueId> new_counters(Graph& graph, size_t count) {
  std::vector<ValueId> values(count);
  for (ValueId& value : values) {
    value = static_cast<ValueId>(graph.values.size());
    graph.values.push_back({{}, TensorType(DType::kInt64, {}), nullptr});
  }
  return values;
}

void insert(std::vector<ValueId>& list, size_t place, const std::vector<ValueId>& values) {
  list.insert(list.begin() + static_cast<int64_t>(place), values.begin(), values.end());
}

void append(std::vector<ValueId>& list, const std::vector<ValueId>& values) {
  insert(list, list.size(), values);
}

Counters count_in_graph(Graph& graph);

Counters count_in_random(Graph& graph, Node& node) {
  append(node.inputs, new_counters(graph, 1));
  append(node.outputs, new_counters(graph, 2 - node.outputs.size()));
  return {{node.inputs[1]}, {node.outputs[1]}};
}

// They become further carried values.
Counters count_in_loop(Graph& graph, Node& node) {
  auto body = std::make_shared<Graph>(*node.bodies[0]);
  const Counters inner = count_in_graph(*body);
  const Counters outer{new_counters(graph, inner.before.size()), new_counters(graph, inner.after.size())};
  const int64_t carried = node.integer("carried");
  node.inputs.resize(std::max(node.inputs.size(), kLoopControls), kNone);
  insert(node.inputs, kLoopControls + carried, outer.before);
  insert(body->inputs, kLoopControls + carried, inner.before);
  insert(body->outputs, 1 + carried, inner.after);
  insert(node.outputs, carried, outer.after);
  node.set("carried", carried + std::ssize(outer.before));
  node.bodies = {std::move(body)};
  return outer;
}

// Each branch hands the other's on as they came.
Counters count_in_branches(Graph& graph, Node& node) {
  const std::shared_ptr<Graph> bodies[] = {std::make_shared<Graph>(*node.bodies[0]),
                                           std::make_shared<Graph>(*node.bodies[1])};
  size_t count = 0;
  for (const size_t own : {0, 1}) {
    const Counters inner = count_in_graph(*bodies[own]);
    const std::vector<ValueId> unchanged = new_counters(*bodies[1 - own], inner.before.size());
    append(bodies[own]->inputs, inner.before);
    append(bodies[own]->outputs, inner.after);
    append(bodies[1 - own]->inputs, unchanged);
    append(bodies[1 - own]->outputs, unchanged);
    count += unchanged.size();
  }
  const Counters outer{new_counters(graph, count), new_counters(graph, count)};
  append(node.inputs, outer.before);
  append(node.outputs, outer.after);
  node.bodies = {bodies[0], bodies[1]};
  return outer;
}

Counters count_in_graph(Graph& graph) {
  Counters all;
  for (Node& node : graph.nodes) {
    if (!lacks_counter(node)) continue;
    const Counters own = node.bodies.empty()    ? count_in_random(graph, node)
                         : node.op == Op::kLoop ? count_in_loop(graph, node)
                                                : count_in_branches(graph, node);
    append(all.before, own.before);
    append(all.after, own.after);
  }
  return all;
}

}  // namespace

void add_draw_counters(Graph& model) {
  const Counters counters = count_in_graph(model);
  constexpr int64_t kStart = 0;
  for (size_t i = 0; i < counters.before.size(); ++i) {
    model.states.push_back(
        {counters.before[i], counters.after[i], Tensor::copy_of(TensorView(DType::kInt64, &kStart, {}))});
  }
}

}  // namespace marquet
