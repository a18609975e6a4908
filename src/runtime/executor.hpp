#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compile/shape/plan.hpp"
#include "runtime/caller_buffers.hpp"
#include "runtime/run_control.hpp"

namespace marquet {

class Dispatcher;
class Engine;

// A plan as one context has taken it up.
struct BoundPlan {
  std::shared_ptr<const Plan> plan;
  std::vector<void*> slots;
  std::vector<DescriptorSlot> descriptors{};  // Those of its arenas that the CPU reaches through one.
  std::vector<ActionLabel> labels{};          // Once it has been profiled.
  int64_t generation = kNone;                 // Of the arenas that the slots point into.
};

// One context's arenas and queues, which all its plans share.
class Executor {
 public:
  explicit Executor(const Engine& engine);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  // The outputs that the plan has folded may be null. If the run is interrupted or a device hangs, the device
  // is left at work and keeps all that it may touch, provided that each tensor has an owner. Otherwise
  // nothing is left queued, even after an error.
  void execute(BoundPlan& bound, std::span<const TensorView* const> inputs,
               std::span<const TensorView* const> outputs, const RunControl& control);

 private:
  struct Arena {
    std::shared_ptr<void> buffer;
    int64_t bytes = 0;
    std::vector<SharedArena> imports;  // Per kind that sees it.
  };

  void grow(KindId kind, int64_t bytes);
  void* arena_as(KindId kind, KindId importer);
  void take_up(BoundPlan& bound);
  void list_descriptors(BoundPlan& bound) const;
  void drop_inherited_arenas();
  void add_to_profile(BoundPlan& bound, std::vector<StepTime>& profile) const;
  bool try_to_abandon(std::span<const TensorView* const> inputs, std::span<const TensorView* const> outputs);

  const Engine& engine_;
  const Compiler& compiler_;
  std::vector<Arena> arenas_;
  CallerBuffers buffers_;
  std::shared_ptr<Dispatcher> dispatcher_;   // Null until a run needs it.
  std::vector<DescriptorSlot> descriptors_;  // Of the run in progress.
  int64_t generation_ = 0;
  uint32_t fork_generation_;
};

}  // namespace marquet
