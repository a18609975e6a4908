#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "compile/shape/plan.hpp"
#include "marquet/model.hpp"
#include "runtime/caller_buffers.hpp"
#include "runtime/cpu_brackets.hpp"

namespace marquet {

// Where a run notes its steps' times, if anywhere.
struct RunControl {
  using Clock = std::chrono::steady_clock;

  std::vector<StepTime>* profile = nullptr;
  Clock::time_point start{};

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start).count(); }
};

// A plan as one context has taken it up.
struct BoundPlan {
  std::shared_ptr<const Plan> plan;
  std::vector<void*> slots;
  std::vector<ActionLabel> labels{};  // Once it has been profiled.
  int64_t generation = kNone;         // Of the arenas that the slots point into.
};

// One context's arenas and queues, which all its plans share.
class Executor {
 public:
  Executor(const Compiler& compiler, int threads);

  // The outputs that the plan has folded may be null. Nothing is left queued, even after an error.
  void execute(BoundPlan& bound, std::span<const TensorView* const> inputs,
               std::span<const TensorView* const> outputs, const RunControl& control);

 private:
  struct Arena {
    std::shared_ptr<void> buffer;
    int64_t bytes = 0;
    std::vector<std::shared_ptr<void>> imports;  // Per kind that sees it.
  };

  void grow(KindId kind, int64_t bytes);
  void* arena_as(KindId kind, KindId importer);
  void take_up(BoundPlan& bound);
  void bracket(const Plan& plan, const Action& action);
  void run_actions(const BoundPlan& bound, Frame& frame, const RunControl& control);
  void wait();

  const Compiler& compiler_;
  Threads threads_;
  std::vector<Arena> arenas_;
  std::vector<std::unique_ptr<Queue>> queues_;  // Per backend.
  Queue* pending_ = nullptr;
  CallerBuffers buffers_;
  CpuBrackets brackets_;
  Scratch unplanned_;
  int64_t generation_ = 0;
};

}  // namespace marquet
