#pragma once

#include <functional>
#include <span>
#include <string>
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

  size_t size() const { return size_; }
  const Tensor& value(size_t state) const { return entries_[state].tensor.value(); }
  // Since it was assigned or started.
  bool has_run(size_t state) const { return entries_[state].has_run; }

  // Takes over dense tensors that nothing else uses.
  void assign(std::vector<Tensor> values);
  // For programs that share states: these are the states from now on, and the others are kept for a later
  // call. `start` gives the value of one that is new.
  void select(std::span<const std::string> keys, const std::function<Tensor(size_t state)>& start);
  void replace(size_t state, Tensor value);
  void truncate(size_t state, int axis, int64_t entries) { entries_[state].tensor.truncate(axis, entries); }
  // Undoes a run whose thread a fork has left behind.
  void roll_back() { undo_.roll_back(); }

 private:
  struct Entry {
    LastingTensor tensor;
    std::string key{};
    bool has_run = false;
  };

  std::vector<Entry> entries_;
  size_t size_ = 0;  // Of the first entries, which are in use.
  UndoLog undo_;     // Its BriefLock guards the rest too.
};

// For a plan that has a state lie elsewhere. `next` is the register of its next value. Throws BackendError if
// the state can't be read from the device that it is to leave.
void move_state(const StateMove& move, Register next, Registers& registers, const Compiler& compiler);

}  // namespace marquet
