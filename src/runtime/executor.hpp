#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "compile/plan.hpp"
#include "marquet/model.hpp"

namespace marquet {

// What a caller asks of one run besides its results.
struct RunControl {
  using Clock = std::chrono::steady_clock;

  double timeout = 0;
  const std::function<bool()>* cancelled = nullptr;
  std::vector<StepTime>* profile = nullptr;
  Clock::time_point start{};  // Needed for a timeout or a profile.

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start).count(); }
  bool can_cancel() const { return timeout > 0 || cancelled != nullptr; }
  // Throws Cancelled when the run should end.
  void check() const;
};

// A plan as one context has taken it up.
struct BoundPlan {
  std::shared_ptr<const Plan> plan;
  std::vector<void*> slots;
  int64_t generation = kNone;  // Of the arenas that the slots point into.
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
  void* import_buffer(const TensorView& view, KindId importer, bool read_only);
  void run_actions(const Plan& plan, Frame& frame, const RunControl& control);
  void wait();

  const Compiler& compiler_;
  Threads threads_;
  std::vector<Arena> arenas_;
  std::vector<std::unique_ptr<Queue>> queues_;  // Per backend.
  Queue* pending_ = nullptr;
  std::vector<std::shared_ptr<void>> imported_buffers_;  // For the run in progress.
  Scratch unplanned_;
  int64_t generation_ = 0;
};

// Host memory at a boundary of any power of two.
std::shared_ptr<void> allocate_at_boundary(int64_t bytes, int64_t alignment);

}  // namespace marquet
