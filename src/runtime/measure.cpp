#include "runtime/measure.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "compile/cheapest.hpp"
#include "runtime/interpreter.hpp"

namespace marquet {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

Tensor zeros(DType dtype, const Shape& shape, const Compiler& compiler) {
  const int64_t bytes = checked_mul(element_count(shape), dtype_size(dtype));
  const std::shared_ptr<void> memory = allocate_at_boundary(bytes, ideal_buffer(dtype, compiler).alignment);
  std::memset(memory.get(), 0, bytes);
  return {TensorView(dtype, memory.get(), shape), memory};
}

// The least time of several runs, for the whole and for each action.
struct Timing {
  double whole = kNever;
  std::vector<double> actions;
};

class Measurer {
 public:
  Measurer(const Stage& segment, PlanRequest request, Compiler& compiler, int threads)
      : segment_(segment),
        request_(std::move(request)),
        compiler_(compiler),
        executor_(compiler, threads),
        crossing_bytes_(segment.graph.values.size()) {
    for (size_t i = 0; i < request_.inputs.size(); ++i) {
      const DType dtype = segment.graph.type(segment.graph.inputs[i]).dtype;
      request_.inputs[i].buffer = ideal_buffer(dtype, compiler);
      inputs_.push_back(zeros(dtype, request_.inputs[i].shape, compiler));
    }
    for (size_t i = 0; i < request_.outputs.size(); ++i) {
      request_.outputs[i] = ideal_buffer(segment.graph.type(segment.graph.outputs[i]).dtype, compiler);
    }
    result_.assignments = segment.assignments;
    result_.node_seconds.assign(segment.graph.nodes.size(),
                                std::vector<double>(compiler.backends.size(), kNever));
  }

  Measurement run() {
    for (BackendId id = 0; id < std::ssize(compiler_.backends); ++id) {
      if (compiler_.backends[id].listed && compiler_.backends[id].backend)
        compete(compiler_.backends[id].name, preferring(id));
    }
    if (result_.runs.size() < 2) return std::move(result_);
    PlacementCosts costs{result_.node_seconds, {}};
    std::vector<BackendId> backend_of = cheapest_backends(costs, backends_in(result_.assignments));
    time_crossings(backend_of);
    costs.crossings = crossings();
    backend_of = cheapest_backends(costs, backend_of);
    if (backend_of != backends_in(result_.assignments)) compete("mixed", assigned(backend_of));
    return std::move(result_);
  }

 private:
  static std::vector<BackendId> backends_in(const std::vector<Assignment>& assignments) {
    std::vector<BackendId> backend_of;
    backend_of.reserve(assignments.size());
    for (const Assignment& assignment : assignments) backend_of.push_back(assignment.backend);
    return backend_of;
  }

  std::vector<Assignment> assigned(const std::vector<BackendId>& backend_of) const {
    std::vector<Assignment> assignments = segment_.assignments;
    for (size_t id = 0; id < assignments.size(); ++id) assignments[id].backend = backend_of[id];
    return assignments;
  }

  std::vector<Assignment> preferring(BackendId backend) const {
    std::vector<Assignment> assignments = segment_.assignments;
    for (size_t id = 0; id < assignments.size(); ++id) {
      Assignment& assignment = assignments[id];
      if (assignment.backend != kNone && !assignment.pinned &&
          compiler_.backends[backend].backend->refusal(segment_.graph, segment_.graph.nodes[id]).empty()) {
        assignment.backend = backend;
      }
    }
    return assignments;
  }

  Timing time(Schedule schedule) {
    BoundPlan bound{std::make_shared<const Plan>(bind(std::move(schedule), request_, compiler_)), {}};
    std::vector<Tensor> results;
    results.reserve(bound.plan->outputs.size());
    std::vector<const TensorView*> outputs;
    for (const Value& output : bound.plan->outputs)
      outputs.push_back(&results.emplace_back(zeros(output.type.dtype, output.type.shape, compiler_)));
    std::vector<const TensorView*> inputs;
    inputs.reserve(inputs_.size());
    for (const Tensor& input : inputs_) inputs.push_back(&input);

    Timing timing{kNever, std::vector<double>(bound.plan->actions.size(), kNever)};
    executor_.execute(bound, inputs, outputs, {});
    const RunControl all{.start = RunControl::Clock::now()};
    constexpr double kEnoughSeconds = 0.2;
    for (int round = 0; round < 3 || (round < 20 && all.elapsed() < kEnoughSeconds); ++round) {
      const double start = all.elapsed();
      executor_.execute(bound, inputs, outputs, {});
      timing.whole = std::min(timing.whole, all.elapsed() - start);
      std::vector<StepTime> steps;
      executor_.execute(bound, inputs, outputs, {.profile = &steps, .start = all.start});
      for (size_t i = 0; i < steps.size(); ++i)
        timing.actions[i] = std::min(timing.actions[i], steps[i].seconds);
    }
    events_.clear();
    for (const ActionLabel& label : bound.plan->labels) events_.push_back(label.event);
    return timing;
  }

  // Times one placement, notes its nodes' times, and keeps it if it is clearly the quickest so far.
  void compete(const std::string& name, const std::vector<Assignment>& assignments) try {
    Schedule schedule = make_schedule(segment_, assignments, request_, compiler_);
    if (compiler_.options.zero_copy == ZeroCopy::kRequire) require_zero_copy(schedule, compiler_);
    std::vector<std::vector<NodeId>> nodes_at(schedule.events.size());
    for (size_t at = 0; at < nodes_at.size(); ++at) {
      const Schedule::Event event = schedule.events[at];
      if (!event.is_link) {
        nodes_at[at] = schedule.tasks[event.index].step.nodes;
      } else if (schedule.links[event.index].purpose != Link::Purpose::kEdge) {
        nodes_at[at] = {schedule.links[event.index].node};
      }
    }
    for (size_t value = 0; value < crossing_bytes_.size(); ++value) {
      crossing_bytes_[value] =
          schedule.graph.values[value].constant ? kNone : schedule.graph.values[value].type.bytes();
    }
    const std::vector<NodeId> origin = schedule.origin;
    const std::vector<BackendId> backend_of = backends_in(schedule.assignments);
    const Timing timing = time(std::move(schedule));

    std::vector<double> seconds(origin.size());
    for (size_t action = 0; action < events_.size(); ++action) {
      const std::vector<NodeId>& nodes = nodes_at[events_[action]];
      for (const NodeId id : nodes) seconds[id] += timing.actions[action] / static_cast<double>(nodes.size());
    }
    for (size_t id = 0; id < origin.size(); ++id) {
      double& known = result_.node_seconds[origin[id]][backend_of[id]];
      known = std::min(known, seconds[id]);
    }
    result_.runs.emplace_back(name, timing.whole);
    constexpr double kNoise = 0.02;
    if (timing.whole >= quickest_ * (1 - kNoise)) return;
    quickest_ = timing.whole;
    result_.assignments = assignments;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a placement that can't run is no candidate.
  }

  // Runs the placement that gives each node its own best backend. What that takes beyond its nodes' times is
  // the price of its crossings: by the byte for the part spent in copies, and evenly for the rest.
  void time_crossings(const std::vector<BackendId>& backend_of) try {
    Schedule schedule = make_schedule(segment_, assigned(backend_of), request_, compiler_);
    const auto edges = static_cast<double>(schedule.edges.size());
    if (edges == 0) return;
    double bytes = 1;
    for (const Edge& edge : schedule.edges)
      bytes += static_cast<double>(schedule.graph.type(edge.value).bytes());
    double in_nodes = 0;
    for (const NodeId id : schedule.origin) in_nodes += result_.node_seconds[id][backend_of[id]];
    std::vector<bool> is_copy;
    is_copy.reserve(schedule.events.size());
    for (const auto& [is_link, index] : schedule.events) {
      is_copy.push_back(is_link && schedule.links[index].purpose == Link::Purpose::kEdge &&
                        !schedule.links[index].is_view);
    }
    const Timing timing = time(std::move(schedule));
    double in_copies = 0;
    for (size_t action = 0; action < events_.size(); ++action)
      in_copies += is_copy[events_[action]] ? timing.actions[action] : 0;
    result_.seconds_per_byte = in_copies / bytes;
    result_.crossing_seconds = std::max(timing.whole - in_nodes - in_copies, 0.0) / edges;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the mix is then tried with free crossings.
  }

  std::vector<PlacementCosts::Crossing> crossings() const {
    std::vector<PlacementCosts::Crossing> all;
    const Uses uses(segment_.graph);
    for (ValueId value = 0; value < std::ssize(crossing_bytes_); ++value) {
      if (uses.producer(value) == kNone || crossing_bytes_[value] == kNone) continue;
      const double seconds =
          result_.crossing_seconds + result_.seconds_per_byte * static_cast<double>(crossing_bytes_[value]);
      for (const NodeId reader : uses.consumers(value))
        all.push_back({uses.producer(value), reader, seconds});
    }
    return all;
  }

  const Stage& segment_;
  PlanRequest request_;
  Compiler& compiler_;
  Executor executor_;
  std::vector<Tensor> inputs_;
  std::vector<int64_t> crossing_bytes_;  // Per value; kNone for a constant.
  std::vector<int32_t> events_;          // Of the actions that were last timed.
  double quickest_ = kNever;
  Measurement result_;
};

}  // namespace

Measurement measure_placement(const Stage& segment, PlanRequest request, Compiler& compiler, int threads) {
  return Measurer(segment, std::move(request), compiler, threads).run();
}

}  // namespace marquet
