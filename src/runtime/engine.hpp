#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/os/locks.hpp"
#include "compile/model/program.hpp"
#include "formats/import.hpp"
#include "marquet/model.hpp"
#include "runtime/measure.hpp"
#include "runtime/plan_cache.hpp"

namespace marquet {

// The program for one list of wanted tensors and one set of overridden inputs, and its plans.
struct Runnable {
  std::shared_ptr<const ImportedModel> model;
  Overrides overrides;
  std::vector<std::string> output_names;
  std::unique_ptr<const Program> program;
  mutable PlanCache plans;
  // Made for the first shapes that a segment meets, while planning.
  mutable std::unordered_map<const Stage*, Measurement> measurements;
};

// All of a model that its contexts share. Thread-safe.
class Engine {
 public:
  Engine(ImportedModel imported, Compiler compiler);

  const ImportedModel& imported() const { return *imported_; }
  const Compiler& compiler() const { return compiler_; }
  int threads() const { return std::max(compiler_.options.threads, 1); }
  // How many backends it has given up on. Plans from before a loss may still use that backend.
  int losses() const { return *losses_; }

  // For the model's own outputs.
  const std::shared_ptr<const Runnable>& main() const { return main_; }
  // For any of its tensors, and for inputs of which some may be overridable ones.
  std::shared_ptr<const Runnable> runnable_for(const std::vector<std::string>& names, const Bindings& inputs);
  // Whether `runnable_for` would give one like this. As a rule it allocates nothing.
  bool suits(const Runnable& runnable, const std::vector<std::string>& names, const Bindings& inputs) const;
  // Null unless there is an overridable input of this name.
  const Port* overridable(const std::string& name) const;

  // Makes a plan and caches it, unless another thread just has.
  std::shared_ptr<const Plan> plan(const Runnable& runnable, const Stage& segment, const PlanKey& key,
                                   const PlanRequest& request);
  // What a plan of the main program would be made from, and the times behind it if placement is measured.
  std::pair<Schedule, const Measurement*> schedule(const Stage& segment, const PlanRequest& request);
  // For a segment of the main program or its bodies. Null until a run or a report has measured it.
  const Measurement* known_measurement(const Stage& segment);

 private:
  const Measurement* measurement(const Runnable& runnable, const Stage& segment, const PlanRequest& request);
  std::shared_ptr<const Runnable> make_runnable(std::vector<std::string> names, Overrides overrides) const;
  std::shared_ptr<const Runnable> make_runnable(const std::vector<std::string>& names,
                                                const Bindings& inputs) const;

  // First, because graphs, plans and packed weights all point into the backends.
  Compiler compiler_;
  std::shared_ptr<const ImportedModel> imported_;
  std::unordered_map<std::string_view, const Port*> overridable_;
  std::shared_ptr<std::atomic<int>> losses_ = std::make_shared<std::atomic<int>>(0);
  // Its holder leaves all whole wherever it can be interrupted, so a turn may nest in one or follow a fork.
  TurnLock planning_;
  std::shared_ptr<const Runnable> main_;
  std::vector<std::shared_ptr<const Runnable>> others_;
};

}  // namespace marquet
