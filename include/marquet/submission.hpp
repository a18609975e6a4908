#pragma once

#include <memory>

#include "marquet/model.hpp"

namespace marquet {

class Completion;

// A run that was submitted. Copies share it, and every call is thread-safe. The run goes on, and keeps its
// model alive, whether or not a handle is kept.
//
// A run is done when it has ended, as have all that its context was given before, and their callbacks have
// returned. Inside a callback, no callback is waited for.
class MARQUET_API Submission {
 public:
  bool started() const;
  bool done() const;
  void wait() const;
  // Returns whether it is done.
  bool wait_for(double seconds) const;
  // Waits, and then returns or throws what `run` would have.
  Outputs get() const;

  // If the run has not started, it never will, and it ends with Cancelled. Returns whether that is so.
  bool withdraw() const;
  // Withdraws the run, or else interrupts it as a timeout does. It may still succeed, and it uses its buffers
  // until it is done.
  void cancel() const;

  explicit Submission(std::shared_ptr<Completion> completion) : completion_(std::move(completion)) {}

 private:
  std::shared_ptr<Completion> completion_;
};

}  // namespace marquet
