#include "compile/shape/plan.hpp"

#include "compile/shape/relower.hpp"
#include "ops/apply.hpp"

namespace marquet {

const std::string& kernel_name_of(const Plan& plan, int32_t task) {
  const auto found = plan.kernel_names.find(task);
  return found == plan.kernel_names.end() ? plan.schedule->tasks[task].step.kernel_name : found->second;
}

ActionLabel label_of(const Plan& plan, const Action& action) {
  const Schedule& schedule = *plan.schedule;
  const auto [is_link, index] = schedule.events[action.event];
  if (!is_link) {
    const Task& task = schedule.tasks[index];
    const Node& main = schedule.graph.nodes[task.step.nodes[0]];
    return {main.name, main.op_name(), kernel_name_of(plan, index), task.backend, task.is_reference};
  }
  const Link& link = schedule.links[index];
  const Node& node = schedule.graph.nodes[link.node];
  ActionLabel label{node.name, node.op_name(), link.is_view ? "import" : "copy", link.runner()};
  if (link.purpose != Link::Purpose::kWindow) {
    label.name = name_of(schedule.graph, schedule.pieces[link.from].value);
    label.op = link.is_view ? "Import" : link.purpose == Link::Purpose::kReorder ? "Reorder" : "Copy";
  }
  return label;
}

std::vector<ActionLabel> labels_of(const Plan& plan) {
  const Graph graph = graph_of(plan);
  std::vector<bool> counted(graph.nodes.size());  // Nodes whose arithmetic some step has been credited with.
  std::vector<ActionLabel> labels;
  for (const Action& action : plan.actions) {
    ActionLabel& label = labels.emplace_back(label_of(plan, action));
    const auto [is_link, index] = plan.schedule->events[action.event];
    if (is_link) continue;
    for (const NodeId id : plan.schedule->tasks[index].step.nodes) {
      if (!counted[id]) label.flops += flops_of(graph, graph.nodes[id]);
      counted[id] = true;
    }
  }
  return labels;
}

Graph graph_of(const Plan& plan) {
  Graph graph = plan.schedule->graph;
  reshape_graph(*plan.schedule->selection, plan.values, graph);
  return graph;
}

}  // namespace marquet
