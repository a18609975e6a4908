#include "compile/select/schedule.hpp"

namespace marquet {

Schedule make_schedule(const Stage& segment, const std::vector<Assignment>& assignments,
                       const PlanRequest& request, Compiler& compiler) {
  Specialized specialized = specialize(segment, request, compiler.options.limits);
  Schedule schedule;
  schedule.graph = std::move(specialized.graph);
  schedule.origin = std::move(specialized.origin);
  for (size_t port = 0; port < request.outputs.size(); ++port) {
    const Value& result = schedule.graph.values[schedule.graph.outputs[port]];
    const BufferClass& buffer = request.outputs[port];
    if (buffer.strides.empty() || buffer.shape == result.type.shape) continue;
    fail(Fault::kInvalidInput, "the buffer for output ", Quoted{result.name}, " has shape ", buffer.shape,
         ", but the result has ", result.type.shape);
  }
  for (const Value& value : segment.graph.values) schedule.lasting.push_back(value.constant != nullptr);
  schedule.assignments.reserve(schedule.origin.size());
  for (const NodeId node : schedule.origin) schedule.assignments.push_back(assignments[node]);
  lower(schedule, request, compiler);
  connect(schedule, request, compiler);
  alias(schedule, request, compiler);
  allocate(schedule, compiler);
  return schedule;
}

void require_zero_copy(const Schedule& schedule, const Compiler& compiler) {
  const auto copies = [&](const Link& link) { return !link.is_view && schedule.type(link.from).count() > 0; };
  for (const Edge& edge : schedule.edges) {
    if (edge.link == kNone || !copies(schedule.links[edge.link])) continue;
    unsupported("zero_copy is required, but tensor ", Quoted{name_of(schedule.graph, edge.value)},
                " must be copied from ", compiler.backends[edge.from].name, " to ",
                compiler.backends[edge.to].name, ": ", schedule.links[edge.link].reason);
  }
  for (const Link& link : schedule.links) {
    if (link.purpose != Link::Purpose::kBuffer || !copies(link)) continue;
    fail(Fault::kInvalidInput, "zero_copy is required, but the buffer for ",
         Quoted{name_of(schedule.graph, schedule.pieces[link.from].value)}, " must be copied: ", link.reason);
  }
}

}  // namespace marquet
