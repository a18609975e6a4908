#include "compile/select/schedule.hpp"

#include <algorithm>

namespace marquet {

Schedule::Schedule(std::shared_ptr<const Selection> chosen, const PlanRequest& request,
                   std::vector<int64_t> values)
    : selection(std::move(chosen)),
      graph(selection->graph),
      tasks(selection->tasks),
      trace(selection->trace),
      orders(selection->orders) {
  trace.move_to(std::move(values));
  size_t next = selection->traced_inputs;
  const auto boundary = [&](const BufferClass& buffer) {
    Boundary made{buffer, {}};
    for (const int64_t stride : buffer.strides) made.strides.push_back(trace.input(next++, stride));
    return made;
  };
  for (const auto& [shape, buffer, elements] : request.inputs) {
    const ValueId value = graph.inputs[inputs.size()];
    inputs.push_back(boundary(buffer));
    if (!buffer.strides.empty() && !graph.constant(value)) orders[value] = order_of(shape, buffer.strides);
  }
  for (const BufferClass& buffer : request.outputs) outputs.push_back(boundary(buffer));
}

const Update* shared_update(const Schedule& schedule, int32_t output_port) {
  const int32_t input = schedule.outputs[output_port].buffer.shares;
  for (const Update& update : schedule.selection->updates) {
    if (input != kNone && update.before == schedule.graph.inputs[input] &&
        update.after == schedule.graph.outputs[output_port]) {
      return &update;
    }
  }
  return nullptr;
}

void require_zero_copy(const Schedule& schedule, const Compiler& compiler) {
  const auto copies = [&](const Link& link) { return !link.is_view && !schedule.is_empty(link.from); };
  for (const Edge& edge : schedule.edges) {
    if (edge.link == kNone || !copies(schedule.links[edge.link])) continue;
    unsupported("zero_copy is required, but tensor {} must be copied from {} to {}: {}",
                Quoted{name_of(schedule.graph, edge.value)}, compiler.backends[edge.from].name,
                compiler.backends[edge.to].name, schedule.links[edge.link].reason);
  }
  for (const Link& link : schedule.links) {
    if (link.purpose != Link::Purpose::kBuffer || !copies(link)) continue;
    fail(Fault::kInvalidInput, "zero_copy is required, but the buffer for {} must be copied: {}",
         Quoted{name_of(schedule.graph, schedule.pieces[link.from].value)}, link.reason);
  }
}

}  // namespace marquet
