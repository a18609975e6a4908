#pragma once

#include <string_view>
#include <vector>

#include "runtime/executor.hpp"
#include "runtime/lasting_tensor.hpp"
#include "runtime/plan_cache.hpp"
#include "runtime/sharing_trials.hpp"

namespace marquet {

// One context's registers and latest plans for one program. It keeps its room from run to run.
struct Registers {
  struct Cell {
    const TensorView* view = nullptr;    // The register's present value.
    const TensorView* target = nullptr;  // Where a segment should write it, if anywhere special.
    LastingTensor* lasting = nullptr;    // Or the state that it updates in place.
    Register shares = kNone;             // The register whose memory either of those is.
    LastingTensor* state = nullptr;      // Of which it is the next value, if that may move to a device.
    Register follows = kNone;            // That state's present value.
    int moves = 0;                       // That the state has made in this run.
    Tensor held;                         // The value, when it is the run's own.
    bool fresh = false;                  // `held` shares its memory with nothing.
    int64_t charged = 0;                 // Its part of `held_bytes`.

    void hold(Tensor tensor, bool unshared);
    // The value as a tensor that shares its memory with nothing that outlasts the run.
    Tensor take();
  };
  struct StageState {
    PlanKey key;
    BoundPlan bound;
    SharingTrials sharing;  // Of that plan.
    std::vector<Registers> bodies;
  };

  explicit Registers(const Program& run);
  // Lets go of all that the last run left in the registers.
  void clear();

  const Program* program;
  std::vector<Cell> cells;
  std::vector<StageState> stages;
  int64_t held_bytes =
      0;  // Of the results that the run holds between stages, here and in enclosing programs.
};

// Sets what the cell counts for in `held_bytes`.
void charge(Registers& registers, Registers::Cell& cell, int64_t bytes);
// Throws LimitExceeded if `held_bytes` is past the memory limit.
void check_held_bytes(const Registers& registers, const Compiler& compiler);

// Makes an input a copy of the caller's buffer, which an output overlaps. Throws if copies are forbidden.
void set_apart(Registers::Cell& input, std::string_view name, std::string_view output,
               const Options& options);

}  // namespace marquet
