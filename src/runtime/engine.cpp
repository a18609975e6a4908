#include "runtime/engine.hpp"

#include <algorithm>

#include "backends/plugin_host/adapter.hpp"
#include "base/interruption.hpp"
#include "base/os/huge_pages.hpp"
#include "ops/draw_counters.hpp"
#include "runtime/tuned_folding.hpp"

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

std::vector<ValueId> values_named(const ImportedModel& model, const std::vector<std::string>& names) {
  const Graph& graph = model.graph;
  if (names == names_of(model.outputs)) return graph.outputs;
  std::unordered_map<std::string, ValueId> named;
  for (size_t i = 0; i < graph.outputs.size(); ++i) named.emplace(model.outputs[i].name, graph.outputs[i]);
  for (size_t i = 0; i < graph.inputs.size(); ++i) named.emplace(model.inputs[i].name, graph.inputs[i]);
  const std::vector<std::string> own = value_names(graph);
  for (const State& state : graph.states) named.emplace(own[state.before], state.before);
  // An importer may leave values behind that nothing defines.
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) named.emplace(own[output], output);
  }
  for (ValueId value = 0; value < std::ssize(graph.values); ++value) {
    if (graph.constant(value)) named.emplace(own[value], value);
  }
  std::vector<ValueId> values;
  for (const std::string& name : names) {
    const auto found = named.find(name);
    if (name.empty() || found == named.end()) {
      fail(Fault::kInvalidInput, "the model has no tensor {}; its outputs are {}", Quoted{name},
           quoted_list(names_of(model.outputs)));
    }
    values.push_back(found->second);
  }
  return values;
}

std::shared_ptr<const ImportedModel> ready_to_compile(ImportedModel model, const Options& options,
                                                      std::vector<StartingSize>* starting_sizes = nullptr) {
  if (!model.unsupported.empty()) {
    std::string lines;
    for (const std::string& line : model.unsupported) lines += formatted("\n  {}", line);
    const bool has_path = !model.files.empty() && !model.files[0].path.empty();
    unsupported("{} needs what Marquet doesn't support:{}", has_path ? model.files[0].path : "the model",
                lines);
  }
  std::vector<StartingSize> sizes = carry(model, options);
  if (starting_sizes != nullptr) *starting_sizes = std::move(sizes);
  add_draw_counters(model.graph);
  return std::make_shared<const ImportedModel>(std::move(model));
}

void list_segments(const Program& program, Runnable& runnable) {
  for (const Stage& stage : program.stages) {
    if (!stage.dynamic) runnable.segments.emplace(&stage, std::make_unique<SegmentPlans>());
    for (const auto& body : stage.bodies) list_segments(*body, runnable);
  }
}

bool same_elements(const Constant& constant, const TensorView& given) {
  if (given.dtype() != constant.dtype() || given.shape() != constant.shape()) return false;
  const Tensor dense = Tensor::copy_of(given);
  if (dense.dtype() == DType::kString)
    return std::ranges::equal(constant.tensor().data<std::string_view>(), dense.data<std::string_view>());
  return std::equal(constant.bytes(), constant.bytes() + dense.bytes(),
                    static_cast<const std::byte*>(dense.address()));
}

}  // namespace

Engine::Engine(ImportedModel imported, Compiler compiler)
    : common_(std::make_shared<Common>(std::move(compiler))),
      imported_(ready_to_compile(std::move(imported), compiler_.options, &starting_sizes_)) {
  check_pins(imported_->graph, compiler_.options);
  for (const ChosenBackend& chosen : compiler_.backends) {
    if (chosen.backend && is_dispensable(chosen, compiler_))
      plugin::allow_loss(*chosen.backend, common_->losses);
  }
  finish();
}

Engine::Engine(ImportedModel imported, const Engine& first) : common_(first.common_) {
  Options options = compiler_.options;
  std::erase_if(options.carry,
                [&](const auto& pair) { return !can_carry(imported, pair.first, pair.second); });
  imported_ = ready_to_compile(std::move(imported), options, &starting_sizes_);
  finish();
}

void Engine::finish() {
  // Carried states go by their inputs' names and types. A counter of random draws has no name.
  const Graph& graph = imported_->graph;
  for (size_t i = 0; i < graph.states.size(); ++i) {
    if (i < imported_->variables.size()) {
      state_keys_.push_back(imported_->variables[i]);
    } else if (const size_t pair = i - imported_->variables.size(); pair < imported_->carried.size()) {
      state_keys_.push_back(
          formatted("input {} ({})", imported_->carried[pair], describe(graph.type(graph.states[i].before))));
    } else {
      state_keys_.push_back(formatted("state {} of {}", i, reinterpret_cast<uintptr_t>(this)));
    }
  }
  for (const Port& port : imported_->overridable) overridable_.emplace(port.name, &port);
  main_ = make_runnable(names_of(imported_->outputs), Overrides());
}

const Port* Engine::overridable(const std::string& name) const {
  const auto found = overridable_.find(name);
  return found == overridable_.end() ? nullptr : found->second;
}

std::shared_ptr<const Runnable> Engine::make_runnable(std::vector<std::string> names,
                                                      Overrides overrides) const {
  auto runnable = std::make_shared<Runnable>();
  runnable->model = overrides.empty()
                        ? imported_
                        : ready_to_compile(imported_->with_overrides(overrides), compiler_.options);
  Graph graph;
  reserve_large(graph.values, runnable->model->graph.values.size());
  reserve_large(graph.nodes, runnable->model->graph.nodes.size());
  graph = runnable->model->graph;
  if (graph.states.size() != imported_->graph.states.size())
    unsupported("feeding {} changes what state the model has", Quoted{overrides.begin()->first});
  graph.outputs = values_named(*runnable->model, names);
  runnable->overrides = std::move(overrides);
  runnable->output_names = std::move(names);
  const FoldingScope folding(tuned_folder(compiler_));
  runnable->program = make_program(std::move(graph), compiler_);
  list_segments(*runnable->program, *runnable);
  return runnable;
}

std::shared_ptr<const Runnable> Engine::make_runnable(const std::vector<std::string>& names,
                                                      const Bindings& inputs) const {
  Overrides overrides;
  for (const Binding& given : inputs) {
    if (overridable(given.name)) overrides[given.name] = nullptr;
  }
  try {
    return make_runnable(names, overrides);
  } catch (const Error& error) {
    if (overrides.empty() || fault_of(error) == Fault::kInvalidInput) throw;
  }
  // Some operator needs a constant, so this one serves only the values that are fed now.
  for (const Binding& given : inputs) {
    if (overridable(given.name))
      overrides[given.name] = std::make_shared<Constant>(Tensor::copy_of(given.tensor));
  }
  return make_runnable(names, overrides);
}

std::shared_ptr<const Runnable> Engine::runnable_of(Graph graph) const {
  auto runnable = std::make_shared<Runnable>();
  const FoldingScope folding(tuned_folder(compiler_));
  runnable->program = make_program(std::move(graph), compiler_);
  list_segments(*runnable->program, *runnable);
  return runnable;
}

bool Engine::suits(const Runnable& runnable, const std::vector<std::string>& names,
                   const Bindings& inputs) const {
  if (&names != &runnable.output_names && names != runnable.output_names) return false;
  if (overridable_.empty()) return true;
  size_t fed = 0;
  for (const Binding& given : inputs) {
    if (!overridable(given.name)) continue;
    const auto found = runnable.overrides.find(given.name);
    if (found == runnable.overrides.end() || (found->second && !same_elements(*found->second, given.tensor)))
      return false;
    ++fed;
  }
  return fed == runnable.overrides.size();
}

std::shared_ptr<const Runnable> Engine::runnable_for(const std::vector<std::string>& names,
                                                     const Bindings& inputs) {
  std::vector<std::shared_ptr<const Runnable>> known;
  if (const BriefLock lock(this); !others_.empty()) known = others_;
  for (const auto& other : known) {
    if (suits(*other, names, inputs)) return other;
  }
  constexpr size_t kMostKept = 8;
  std::shared_ptr<const Runnable> made = make_runnable(names, inputs);
  {
    const BriefLock lock(this);
    others_.push_back(made);
    if (others_.size() > kMostKept) {
      // Freeing it may call a plugin, so that comes after the lock.
      known.push_back(others_.front());
      others_.erase(others_.begin());
    }
  }
  known.clear();
  compiler_.packed.purge();
  return made;
}

std::shared_ptr<const Plan> Engine::plan(SegmentPlans& plans, const Stage& segment,
                                         const PlanRequest& request) {
  check_interruption();
  const Planner::Query query(request, losses());
  if (auto plan = plans.planner.resize(query, compiler_)) return plan;
  const FoldingScope folding(tuned_folder(compiler_));
  const bool is_measured = compiler_.options.placement == Placement::kMeasured;
  const auto is_plugin = [](const ChosenBackend& chosen) {
    return chosen.backend && !chosen.backend->resizes();
  };
  std::optional<Turn> turn;
  if (std::ranges::any_of(compiler_.backends, is_plugin) || (is_measured && !measurement_of(plans))) {
    turn.emplace(common_->selecting);
    if (auto plan = plans.planner.resize(query, compiler_)) return plan;
  }
  std::shared_ptr<const Measurement> measurement = measurement_of(plans);
  if (is_measured && !measurement) {
    measurement = std::make_shared<Measurement>(measure_placement(segment, request, compiler_, *this));
    const BriefLock lock(&plans);
    plans.measurement = measurement;
  }
  return plans.planner.select(query, segment, measurement ? measurement->assignments : segment.assignments,
                              compiler_);
}

std::shared_ptr<const Plan> Engine::plan_to_run(SegmentPlans& plans, const Stage& segment, const PlanKey& key,
                                                const PlanRequest& request) {
  std::shared_ptr<const Plan> made = plan(plans, segment, request);
  if (compiler_.options.zero_copy == ZeroCopy::kRequire && made->conflicts.empty() &&
      made->schedule->state_moves.empty())
    require_zero_copy(*made->schedule, compiler_);
  plans.cache.add(key, made);
  return made;
}

std::shared_ptr<const Measurement> Engine::measurement_of(const SegmentPlans& plans) {
  const BriefLock lock(&plans);
  return plans.measurement;
}

}  // namespace marquet
