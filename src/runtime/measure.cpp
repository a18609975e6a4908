#include "runtime/measure.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

#include "compile/model/cheapest.hpp"
#include "compile/model/earliest_finish.hpp"
#include "compile/planner.hpp"
#include "ops/apply.hpp"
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

std::vector<const TensorView*> views_of(const std::vector<Tensor>& tensors) {
  std::vector<const TensorView*> views;
  views.reserve(tensors.size());
  for (const Tensor& tensor : tensors) views.push_back(&tensor);
  return views;
}

double median(std::vector<double> numbers) {
  std::ranges::sort(numbers);
  return numbers[(numbers.size() - 1) / 2];
}

// A placement that is ready to run.
struct Candidate {
  std::string name;
  std::vector<Assignment> assignments;
  BoundPlan bound;
  std::vector<Tensor> outputs{};
  double seconds = kNever;
};

// A part of a step's time that is one node's.
struct Share {
  NodeId node;
  double fraction;
};

// By arithmetic, so that an activation which one backend fuses into a convolution doesn't look dear there.
std::vector<Share> share_out(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<Share> shares;
  double total = 0;
  for (const NodeId id : nodes)
    total += shares.emplace_back(Share{id, 1 + flops_of(graph, graph.nodes[id])}).fraction;
  for (Share& share : shares) share.fraction /= total;
  return shares;
}

// What a run takes if its actions take these times, and waiting for a lane that is done takes none.
double critical_path(const Plan& plan, std::span<const double> seconds) {
  const Timeline& timeline = plan.schedule->timeline;
  if (!timeline.overlaps) return std::reduce(seconds.begin(), seconds.end());
  std::vector<double> ends(timeline.lanes.size());
  std::vector<double> lane_ends(timeline.width);
  for (size_t index = 0; index < seconds.size(); ++index) {
    const int32_t event = plan.actions[index].event;
    double& end = lane_ends[timeline.lanes[event]];
    for (const int32_t before : timeline.clock(event)) {
      if (before != kNone) end = std::max(end, ends[before]);
    }
    ends[event] = end += seconds[index];
  }
  return std::ranges::max(lane_ends);
}

class Measurer {
 public:
  Measurer(const Stage& segment, PlanRequest request, Compiler& compiler, const Engine& engine)
      : segment_(segment),
        request_(std::move(request)),
        compiler_(compiler),
        executor_(engine),
        crossing_bytes_(segment.graph.values.size()) {
    for (size_t i = 0; i < request_.inputs.size(); ++i) {
      const DType dtype = segment.graph.type(segment.graph.inputs[i]).dtype;
      request_.inputs[i].buffer = ideal_buffer(dtype, compiler);
      inputs_.push_back(zeros(dtype, request_.inputs[i].shape, compiler));
    }
    for (size_t i = 0; i < request_.outputs.size(); ++i) {
      request_.outputs[i] = ideal_buffer(segment.graph.type(segment.graph.outputs[i]).dtype, compiler);
    }
    for (const ChosenBackend& chosen : compiler.backends)
      queues_.push_back(chosen.backend && chosen.backend->make_queue());
    result_.assignments = segment.assignments;
    result_.node_seconds.assign(segment.graph.nodes.size(),
                                std::vector<double>(compiler.backends.size(), kNever));
  }

  Measurement run() {
    for (BackendId id = 0; id < std::ssize(compiler_.backends); ++id) {
      if (compiler_.backends[id].listed && compiler_.backends[id].backend)
        compete(compiler_.backends[id].name, preferring(id));
    }
    if (candidates_.size() > 1) add_mix();
    if (candidates_.empty()) return std::move(result_);
    race();
    // A later candidate is less preferred, or has more partitions, so it must win clearly.
    constexpr double kMargin = 0.03;
    const Candidate* winner = &candidates_.front();
    for (const Candidate& candidate : candidates_) {
      result_.runs.emplace_back(candidate.name, candidate.seconds);
      if (candidate.seconds < winner->seconds * (1 - kMargin)) winner = &candidate;
    }
    result_.assignments = winner->assignments;
    return std::move(result_);
  }

 private:
  const Candidate& quickest() const {
    return *std::ranges::min_element(candidates_, {}, &Candidate::seconds);
  }

  void add_mix() {
    PlacementCosts costs{result_.node_seconds, {}};
    std::vector<BackendId> backend_of = cheapest_backends(costs, backends_in(quickest().assignments));
    time_crossings(backend_of);
    costs.crossings = crossings();
    compete("mixed", assigned(cheapest_backends(costs, backend_of)));

    // The cheapest mix has the least sum of times. A slower backend may still help, by working meanwhile.
    constexpr double kWorthTrying = 0.95;
    std::vector<LaneId> lanes(compiler_.backends.size());
    for (BackendId id = 0; id < std::ssize(lanes); ++id) lanes[id] = lane_of(id, compiler_);
    const TimedPlacement concurrent = place_by_earliest_finish(costs, lanes, backend_of);
    if (concurrent.seconds < kWorthTrying * quickest().seconds)
      compete("concurrent", assigned(concurrent.backend_of));
  }

  // A machine's speed drifts, and a crossing often takes far longer than it does at best. So the candidates
  // that come near the quickest take turns, and each gets its median time.
  void race() try {
    constexpr double kNear = 3;
    constexpr int kRounds = 5;
    constexpr double kTurnSeconds = 0.01;
    std::vector<Candidate*> rivals;
    for (Candidate& candidate : candidates_) {
      if (candidate.seconds <= kNear * quickest().seconds) rivals.push_back(&candidate);
    }
    if (rivals.size() < 2) return;
    std::vector<std::vector<double>> turns(rivals.size());
    for (size_t turn = 0; turn < kRounds * rivals.size(); ++turn) {
      const size_t rival = turn % rivals.size();
      std::vector<double> runs;
      for (const RunControl clock{.start = RunControl::Clock::now()};
           runs.empty() || clock.elapsed() < kTurnSeconds;)
        runs.push_back(seconds_to_run(*rivals[rival]));
      turns[rival].push_back(median(std::move(runs)));
    }
    for (size_t rival = 0; rival < rivals.size(); ++rival) rivals[rival]->seconds = median(turns[rival]);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the earlier times stand.
  }

  static std::vector<BackendId> backends_in(const std::vector<Assignment>& assignments) {
    std::vector<BackendId> backend_of;
    backend_of.reserve(assignments.size());
    for (const Assignment& assignment : assignments) backend_of.push_back(assignment.backend);
    return backend_of;
  }

  std::vector<Assignment> assigned(const std::vector<BackendId>& backend_of) const {
    std::vector<Assignment> assignments = segment_.assignments;
    for (size_t id = 0; id < assignments.size(); ++id) {
      if (assignments[id].backend != kNone) assignments[id].backend = backend_of[id];
    }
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

  Candidate prepare(std::string name, std::vector<Assignment> assignments, std::shared_ptr<const Plan> plan) {
    Candidate candidate{std::move(name), std::move(assignments), {std::move(plan), {}}};
    for (const Plan::Result& output : candidate.bound.plan->outputs)
      candidate.outputs.push_back(zeros(output.type.dtype, output.type.shape, compiler_));
    return candidate;
  }

  double seconds_to_run(Candidate& candidate, std::vector<StepTime>* profile = nullptr) {
    const std::vector<const TensorView*> inputs = views_of(inputs_);
    const std::vector<const TensorView*> outputs = views_of(candidate.outputs);
    const RunControl control{.profile = profile, .start = RunControl::Clock::now()};
    executor_.execute(candidate.bound, inputs, outputs, control);
    return control.elapsed();
  }

  // Sets the candidate's seconds, and returns each action's. All are the least of several runs.
  std::vector<double> time(Candidate& candidate) {
    std::vector<double> actions(candidate.bound.plan->actions.size(), kNever);
    seconds_to_run(candidate);
    constexpr double kEnoughSeconds = 0.2;
    double spent = 0;
    for (int round = 0; round < 3 || (round < 20 && spent < kEnoughSeconds); ++round) {
      const double whole = seconds_to_run(candidate);
      candidate.seconds = std::min(candidate.seconds, whole);
      std::vector<StepTime> steps;
      spent += whole + seconds_to_run(candidate, &steps);
      for (size_t i = 0; i < steps.size(); ++i) actions[i] = std::min(actions[i], steps[i].seconds);
    }
    discount_waits(candidate, actions);
    return actions;
  }

  // An action that is timed alone is waited for, as it isn't in a whole run. The difference is taken back
  // from the queued ones, or a device would look slow at every small step.
  void discount_waits(const Candidate& candidate, std::vector<double>& seconds) const {
    const std::vector<Action>& actions = candidate.bound.plan->actions;
    const auto is_queued = [&](const Action& action) {
      return action.queue != kNone && queues_[action.queue];
    };
    const double excess = critical_path(*candidate.bound.plan, seconds) - candidate.seconds;
    const auto queued = static_cast<double>(std::ranges::count_if(actions, is_queued));
    for (size_t i = 0; excess > 0 && i < actions.size(); ++i) {
      if (is_queued(actions[i])) seconds[i] = std::max(seconds[i] - excess / queued, 0.0);
    }
  }

  // Times one placement, notes its nodes' times, and makes it a candidate, unless it is one already.
  void compete(const std::string& name, const std::vector<Assignment>& assignments) try {
    for (const Candidate& earlier : candidates_) {
      if (backends_in(earlier.assignments) == backends_in(assignments)) return;
    }
    const std::shared_ptr<const Plan> plan = make_plan(segment_, assignments, request_, compiler_);
    const Schedule& schedule = *plan->schedule;
    if (compiler_.options.zero_copy == ZeroCopy::kRequire) require_zero_copy(schedule, compiler_);
    std::vector<std::vector<Share>> shares_at(schedule.events.size());
    for (size_t at = 0; at < shares_at.size(); ++at) {
      const Schedule::Event event = schedule.events[at];
      if (!event.is_link) {
        shares_at[at] = share_out(schedule.graph, schedule.tasks[event.index].step.nodes);
      } else if (schedule.links[event.index].purpose != Link::Purpose::kEdge) {
        shares_at[at] = {{schedule.links[event.index].node, 1}};
      }
    }
    for (size_t value = 0; value < crossing_bytes_.size(); ++value) {
      crossing_bytes_[value] =
          schedule.graph.values[value].constant ? kNone : schedule.graph.values[value].type.bytes();
    }
    const std::vector<NodeId>& origin = schedule.selection->origin;
    const std::vector<BackendId> backend_of = backends_in(schedule.selection->assignments);
    Candidate candidate = prepare(name, assignments, plan);
    const std::vector<double> actions = time(candidate);

    std::vector<double> seconds(origin.size());
    for (size_t action = 0; action < actions.size(); ++action) {
      for (const auto [id, fraction] : shares_at[plan->actions[action].event])
        seconds[id] += actions[action] * fraction;
    }
    for (size_t id = 0; id < origin.size(); ++id) {
      double& known = result_.node_seconds[origin[id]][backend_of[id]];
      known = std::min(known, seconds[id]);
    }
    candidates_.push_back(std::move(candidate));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a placement that can't run is no candidate.
  }

  // Runs the placement that gives each node its own best backend. What that takes beyond its nodes' times is
  // the price of its crossings: by the byte for the part spent in copies, and evenly for the rest.
  void time_crossings(const std::vector<BackendId>& backend_of) try {
    const std::shared_ptr<const Plan> plan = make_plan(segment_, assigned(backend_of), request_, compiler_);
    const Schedule& schedule = *plan->schedule;
    const auto edges = static_cast<double>(schedule.edges.size());
    if (edges == 0) return;
    double bytes = 1;
    for (const Edge& edge : schedule.edges)
      bytes += static_cast<double>(schedule.graph.type(edge.value).bytes());
    double in_nodes = 0;
    for (size_t id = 0; id < schedule.selection->origin.size(); ++id)
      in_nodes +=
          result_.node_seconds[schedule.selection->origin[id]][schedule.selection->assignments[id].backend];
    std::vector<bool> is_copy;
    is_copy.reserve(schedule.events.size());
    for (const auto& [is_link, index] : schedule.events) {
      is_copy.push_back(is_link && schedule.links[index].purpose == Link::Purpose::kEdge &&
                        !schedule.links[index].is_view);
    }
    Candidate trial = prepare({}, {}, plan);
    const std::vector<double> actions = time(trial);
    double in_copies = 0;
    for (size_t action = 0; action < actions.size(); ++action)
      in_copies += is_copy[plan->actions[action].event] ? actions[action] : 0;
    result_.seconds_per_byte = in_copies / bytes;
    const double in_actions = std::reduce(actions.begin(), actions.end());
    const double unhidden = in_actions > 0 ? critical_path(*plan, actions) / in_actions : 1;
    result_.crossing_seconds = std::max(trial.seconds - (in_nodes + in_copies) * unhidden, 0.0) / edges;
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
  std::vector<bool> queues_;             // Whether each backend queues its work.
  std::vector<int64_t> crossing_bytes_;  // Per value; kNone for a constant.
  std::vector<Candidate> candidates_;
  Measurement result_;
};

}  // namespace

Measurement measure_placement(const Stage& segment, PlanRequest request, Compiler& compiler,
                              const Engine& engine) {
  return Measurer(segment, std::move(request), compiler, engine).run();
}

}  // namespace marquet
