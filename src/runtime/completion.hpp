#pragma once

#include <atomic>
#include <exception>
#include <limits>

#include "base/os/locks.hpp"
#include "base/os/waiting.hpp"
#include "marquet/model.hpp"

namespace marquet {

// How a submitted run stands, and what came of it. It has *ended* once it and its stream's earlier runs touch
// no tensor any more, and is *done* once their callbacks have returned too. Thread-safe.
//
// In a forked child, a run of the parent's that had not ended counts as done, and as cancelled.
class Completion {
 public:
  static constexpr double kNoLimit = std::numeric_limits<double>::infinity();

  // While one exists, its thread takes a run that has ended for done. A callback would else wait for itself.
  class InCallback {
   public:
    InCallback();
    InCallback(const InCallback&) = delete;
    InCallback& operator=(const InCallback&) = delete;
    ~InCallback();
  };

  bool has_started() const { return start_ == Start::kStarted; }
  bool is_withdrawn() const { return start_ == Start::kWithdrawn; }
  bool is_cancelled() const { return is_cancelled_; }
  bool has_ended() const { return has_reached(Phase::kEnded); }
  bool is_done() const;

  // These waits can be interrupted.
  void await_end() const { await(Phase::kEnded, kNoLimit); }
  bool await_done(double seconds = kNoLimit) const;

  // Once it has ended.
  bool has_failed() const { return phase_ == Phase::kPending || error_ != nullptr; }
  const Outputs& outputs() const;

  // Whether it is withdrawn, by this call or an earlier one.
  bool withdraw();
  void cancel();

  // The stream calls these, in this order. try_start() fails for a run that was withdrawn.
  bool try_start();
  void succeed(Outputs outputs) { outputs_ = std::move(outputs); }
  void fail_with(std::exception_ptr error);
  void end() { advance(Phase::kEnded); }
  void finish() { advance(Phase::kDone); }

 private:
  enum class Start : uint8_t { kWaiting, kWithdrawn, kStarted };
  enum class Phase : uint8_t { kPending, kEnded, kDone };

  bool has_reached(Phase phase) const { return phase_ >= phase || fork_generation_ != fork_generation(); }
  bool await(Phase phase, double seconds) const;
  void advance(Phase phase);
  bool leave_waiting(Start start);

  const uint32_t fork_generation_ = fork_generation();
  std::atomic<Start> start_ = Start::kWaiting;
  std::atomic<Phase> phase_ = Phase::kPending;
  std::atomic<bool> is_cancelled_ = false;
  Bell bell_;
  Outputs outputs_;
  std::exception_ptr error_;
};

// Sleeps until `holds()`, which only changes before `bell` rings. Returns false if `seconds` pass first. It
// can be interrupted.
bool await_condition(const Bell& bell, const std::function<bool()>& holds,
                     double seconds = Completion::kNoLimit);

}  // namespace marquet
