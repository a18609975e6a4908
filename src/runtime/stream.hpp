#pragma once

#include <functional>
#include <memory>

#include "runtime/completion.hpp"
#include "runtime/run_control.hpp"

namespace marquet {

// One context's submitted runs. They start in order, each on a thread that it has to itself, and end in
// order. Callbacks have another thread, so that they can't hold up a run, and may wait for one. Threads start
// on demand, and end after a while without work. Thread-safe.
class Stream {
 public:
  struct Request {
    // It is destroyed before the run counts as ended, as are the tensors, so it may own the stream.
    std::function<Outputs(const Bindings& inputs, const RunOptions& options, const RunControl& control)> run;
    Bindings inputs;
    Bindings lent;  // Those of the inputs that others can reach.
    RunOptions options;
  };
  using Callback = std::function<void(const std::shared_ptr<Completion>& run)>;

  // At most `depth` runs are in progress. Each follows the one before through the pipeline's stages.
  Stream(const Compiler& compiler, int depth) : compiler_(compiler), depth_(depth) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  std::shared_ptr<Completion> submit(Request request, Callback callback);
  // Waits until all that was submitted before is done, and so is all else that conflicts with these tensors.
  // It can be interrupted.
  void await_turn(const Bindings& reads, const Bindings& writes) const;

 private:
  class Crew;

  const Compiler& compiler_;
  const int depth_;
  TurnLock submitting_;
  // Under a BriefLock, and changed only in a turn.
  std::shared_ptr<Crew> crew_;
  std::weak_ptr<const Completion> latest_;
  std::atomic<bool> is_used_ = false;
};

}  // namespace marquet
