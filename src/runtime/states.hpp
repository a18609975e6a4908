#pragma once

#include <functional>
#include <vector>

#include "backend_api/undo_log.hpp"
#include "runtime/registers.hpp"

namespace marquet {

// One caller's values of a program's states. Its calls must take turns.
class States {
 public:
  // Spans a run. Unless it is committed, the states stay as they were. Either way it clears the registers.
  class Run {
   public:
    Run(States& states, Registers& registers);
    Run(const Run&) = delete;
    Run& operator=(const Run&) = delete;
    ~Run();

    // After the cells of the caller's outputs have their targets. What a step overwrites in a state is saved
    // first, unless the caller says that it never reads that again. Where copies are allowed, a state that
    // is also an output may stay on its device, and the output's cell then loses its target.
    void bind(const std::function<bool(size_t state)>& needs_no_undo = {},
              ZeroCopy zero_copy = ZeroCopy::kPrefer);
    void commit();

   private:
    States& states_;
    Registers& registers_;
    UndoLog::Scope logging_;
    bool is_committed_ = false;
  };

  size_t size() const { return tensors_.size(); }
  const Tensor& value(size_t state) const { return tensors_[state].value(); }
  // Since the last assign().
  bool has_run() const { return has_run_; }

  // Takes over dense tensors that nothing else uses.
  void assign(std::vector<Tensor> values);
  void replace(size_t state, Tensor value);
  void truncate(size_t state, int axis, int64_t entries) { tensors_[state].truncate(axis, entries); }
  // Undoes a run whose thread a fork has left behind.
  void roll_back() { undo_.roll_back(); }

 private:
  std::vector<LastingTensor> tensors_;
  bool has_run_ = false;
  UndoLog undo_;  // Its BriefLock guards the rest too.
};

// For a plan that has a state lie elsewhere. `next` is the register of its next value. Throws BackendError if
// the state can't be read from the device that it is to leave.
void move_state(const StateMove& move, Register next, Registers& registers, const Compiler& compiler);

}  // namespace marquet
