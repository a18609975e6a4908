#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "compile/program.hpp"
#include "formats/import.hpp"
#include "runtime/measure.hpp"
#include "runtime/plan_cache.hpp"

namespace marquet {

// The program for one list of wanted tensors, and its plans.
struct Runnable {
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

  const ImportedModel& imported() const { return imported_; }
  const Compiler& compiler() const { return compiler_; }
  int threads() const { return threads_; }
  // How many backends it has given up on. Plans from before a loss may still use that backend.
  int losses() const { return *losses_; }

  // For the model's own outputs.
  const std::shared_ptr<const Runnable>& main() const { return main_; }
  // For any of its tensors.
  std::shared_ptr<const Runnable> runnable_for(const std::vector<std::string>& names);

  // Makes a plan and caches it, unless another thread just has.
  std::shared_ptr<const Plan> plan(const Runnable& runnable, const Stage& segment, const PlanKey& key,
                                   const PlanRequest& request);
  // What a plan of the main program would be made from, and the times behind it if placement is measured.
  std::pair<Schedule, const Measurement*> schedule(const Stage& segment, const PlanRequest& request);
  // For a segment of the main program or its bodies. Null until a run or a report has measured it.
  const Measurement* known_measurement(const Stage& segment);

 private:
  const Measurement* measurement(const Runnable& runnable, const Stage& segment, const PlanRequest& request);
  std::shared_ptr<const Runnable> make_runnable(std::vector<std::string> names,
                                                std::vector<ValueId> outputs) const;

  // First, because graphs, plans and packed weights all point into the backends.
  Compiler compiler_;
  ImportedModel imported_;
  int threads_;
  std::shared_ptr<std::atomic<int>> losses_ = std::make_shared<std::atomic<int>>(0);
  std::mutex planning_;
  std::shared_ptr<const Runnable> main_;
  std::vector<std::shared_ptr<const Runnable>> others_;
};

}  // namespace marquet
