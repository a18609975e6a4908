#include "runtime/engine.hpp"

#include <algorithm>

#include "plugin/adapter.hpp"

namespace marquet {
namespace {

// Whether a model can go on without this backend.
bool is_dispensable(const ChosenBackend& chosen, const Compiler& compiler) {
  const auto stands_in = [&](const ChosenBackend& other) {
    return &other != &chosen && other.listed && other.backend;
  };
  return std::ranges::any_of(compiler.backends, stands_in) &&
         std::ranges::none_of(compiler.options.pin,
                              [&](const auto& pin) { return pin.second == chosen.name; });
}

}  // namespace

Engine::Engine(ImportedModel imported, Compiler compiler)
    : compiler_(std::move(compiler)),
      imported_(std::move(imported)),
      threads_(compiler_.options.threads == 0 ? Threads::available() : compiler_.options.threads) {
  check_pins(imported_.graph, compiler_.options);
  for (const ChosenBackend& chosen : compiler_.backends) {
    if (chosen.backend && is_dispensable(chosen, compiler_)) plugin::allow_loss(*chosen.backend, losses_);
  }
  std::vector<std::string> names;
  names.reserve(imported_.outputs.size());
  for (const Port& port : imported_.outputs) names.push_back(port.name);
  main_ = make_runnable(std::move(names), imported_.graph.outputs);
}

std::shared_ptr<const Runnable> Engine::make_runnable(std::vector<std::string> names,
                                                      std::vector<ValueId> outputs) const {
  Graph graph = imported_.graph;
  graph.outputs = std::move(outputs);
  auto runnable = std::make_shared<Runnable>();
  runnable->output_names = std::move(names);
  runnable->program = make_program(std::move(graph), compiler_);
  return runnable;
}

std::shared_ptr<const Runnable> Engine::runnable_for(const std::vector<std::string>& names) {
  if (names == main_->output_names) return main_;
  const std::lock_guard lock(planning_);
  for (const auto& known : others_) {
    if (known->output_names == names) return known;
  }
  const Graph& graph = imported_.graph;
  std::unordered_map<std::string, ValueId> named;
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    named.emplace(imported_.outputs[i].name, graph.outputs[i]);
  for (size_t i = 0; i < graph.inputs.size(); ++i) named.emplace(imported_.inputs[i].name, graph.inputs[i]);
  for (const State& state : graph.states) named.emplace(graph.values[state.before].name, state.before);
  // An importer may leave values behind that nothing defines.
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) named.emplace(name_of(graph, output), output);
  }
  for (ValueId value = 0; value < std::ssize(graph.values); ++value) {
    if (graph.constant(value)) named.emplace(name_of(graph, value), value);
  }
  std::vector<ValueId> outputs;
  for (const std::string& name : names) {
    const auto found = named.find(name);
    if (name.empty() || found == named.end()) {
      fail(Fault::kInvalidInput, "the model has no tensor ", Quoted{name}, "; its outputs are ",
           quoted_list(main_->output_names));
    }
    outputs.push_back(found->second);
  }
  constexpr size_t kMostKept = 8;
  if (others_.size() == kMostKept) {
    others_.erase(others_.begin());
    compiler_.packed.purge();
  }
  return others_.emplace_back(make_runnable(names, std::move(outputs)));
}

std::shared_ptr<const Plan> Engine::plan(const Runnable& runnable, const Stage& segment, const PlanKey& key,
                                         const PlanRequest& request) {
  const std::lock_guard lock(planning_);
  if (auto known = runnable.plans.find(segment, key)) return known;
  const Measurement* measured = measurement(runnable, segment, request);
  Schedule schedule =
      make_schedule(segment, measured ? measured->assignments : segment.assignments, request, compiler_);
  if (compiler_.options.zero_copy == ZeroCopy::kRequire) require_zero_copy(schedule, compiler_);
  auto plan = std::make_shared<const Plan>(bind(std::move(schedule), request, compiler_));
  runnable.plans.add(segment, key, plan);
  return plan;
}

std::pair<Schedule, const Measurement*> Engine::schedule(const Stage& segment, const PlanRequest& request) {
  const std::lock_guard lock(planning_);
  const Measurement* measured = measurement(*main_, segment, request);
  return {make_schedule(segment, measured ? measured->assignments : segment.assignments, request, compiler_),
          measured};
}

const Measurement* Engine::known_measurement(const Stage& segment) {
  const std::lock_guard lock(planning_);
  const auto found = main_->measurements.find(&segment);
  return found == main_->measurements.end() ? nullptr : &found->second;
}

const Measurement* Engine::measurement(const Runnable& runnable, const Stage& segment,
                                       const PlanRequest& request) {
  if (compiler_.options.placement != Placement::kMeasured) return nullptr;
  if (!runnable.measurements.contains(&segment)) {
    runnable.measurements.emplace(&segment, measure_placement(segment, request, compiler_, threads_));
  }
  return &runnable.measurements.at(&segment);
}

}  // namespace marquet
