#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/os/locks.hpp"
#include "compile/planner.hpp"
#include "formats/import.hpp"
#include "marquet/model.hpp"
#include "runtime/carry.hpp"
#include "runtime/measure.hpp"
#include "runtime/plan_cache.hpp"

namespace marquet {

// All that planning one segment has left.
struct SegmentPlans {
  PlanCache cache;
  Planner planner;
  std::shared_ptr<const Measurement>
      measurement;  // For the first shapes that it met, if placement is measured.
};

// The program for one list of wanted tensors and one set of overridden inputs, and its plans.
struct Runnable {
  std::shared_ptr<const ImportedModel> model;
  Overrides overrides;
  std::vector<std::string> output_names;
  std::unique_ptr<const Program> program;
  std::unordered_map<const Stage*, std::unique_ptr<SegmentPlans>> segments;  // Those of its bodies too.
};

// All of a model that its contexts share. Thread-safe, and always held by a shared_ptr.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  Engine(ImportedModel imported, Compiler compiler);
  // For another signature of the same file, with the same backends and packed weights. It leaves out the pins
  // and carried pairs that match nothing in it.
  Engine(ImportedModel imported, const Engine& first);

  const ImportedModel& imported() const { return *imported_; }
  const Compiler& compiler() const { return compiler_; }
  int threads() const { return std::max(compiler_.options.threads, 1); }
  // How many backends, and ways to share memory, it has given up on. Plans from before may still use them.
  int losses() const { return *common_->losses + compiler_.sharing.refusals(); }

  // For the model's own outputs.
  const std::shared_ptr<const Runnable>& main() const { return main_; }
  // For any of its tensors, and for inputs of which some may be overridable ones.
  std::shared_ptr<const Runnable> runnable_for(const std::vector<std::string>& names, const Bindings& inputs);
  // Whether `runnable_for` would give one like this. As a rule it allocates nothing.
  bool suits(const Runnable& runnable, const std::vector<std::string>& names, const Bindings& inputs) const;
  // For a graph that was derived from the model's. It has no `model` and no names.
  std::shared_ptr<const Runnable> runnable_of(Graph graph) const;
  // Null unless there is an overridable input of this name.
  const Port* overridable(const std::string& name) const;

  const std::vector<StartingSize>& starting_sizes() const { return starting_sizes_; }
  // For each state, a name that stands for the same state in every signature.
  const std::vector<std::string>& state_keys() const { return state_keys_; }

  // Resizes a known size class, or else selects anew. Only selecting for a plugin, which lowers one partition
  // at a time, and measuring wait for other threads.
  std::shared_ptr<const Plan> plan(SegmentPlans& plans, const Stage& segment, const PlanRequest& request);
  // The same, checked against `zero_copy` and cached.
  std::shared_ptr<const Plan> plan_to_run(SegmentPlans& plans, const Stage& segment, const PlanKey& key,
                                          const PlanRequest& request);
  // Null unless placement is measured, and a run or a report has done so.
  static std::shared_ptr<const Measurement> measurement_of(const SegmentPlans& plans);

 private:
  // What the engines of a file's signatures share.
  struct Common {
    explicit Common(Compiler given) : compiler(std::move(given)) {}

    Compiler compiler;
    std::shared_ptr<std::atomic<int>> losses = std::make_shared<std::atomic<int>>(0);
    // Its holder leaves all whole wherever it can be interrupted, so a turn may nest in one or follow a fork.
    TurnLock selecting;
  };

  void finish();
  std::shared_ptr<const Runnable> make_runnable(std::vector<std::string> names, Overrides overrides) const;
  std::shared_ptr<const Runnable> make_runnable(const std::vector<std::string>& names,
                                                const Bindings& inputs) const;

  // First, because graphs, plans and packed weights all point into the backends.
  std::shared_ptr<Common> common_;
  Compiler& compiler_ = common_->compiler;
  std::vector<StartingSize> starting_sizes_;
  std::shared_ptr<const ImportedModel> imported_;
  std::unordered_map<std::string_view, const Port*> overridable_;
  std::vector<std::string> state_keys_;
  std::shared_ptr<const Runnable> main_;
  std::vector<std::shared_ptr<const Runnable>> others_;  // Under a BriefLock.
};

}  // namespace marquet
