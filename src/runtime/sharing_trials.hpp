#pragma once

// Finds out whether a short plan is quicker with helpers or without.
//
// Steps are cut for threads when they are planned, but what it costs to move their data between cores depends
// on which cores those are and on what else they do, and that changes. For steps of a few microseconds it can
// cost more than it saves. So now and then a few runs go the other way, and the quicker way is kept. The
// tasks are the same either way, and so are the results.

#include <array>
#include <cstdint>

namespace marquet {

class SharingTrials {
 public:
  // For the next run.
  bool runs_alone() const {
    return is_alone_better_ != (phase_ == Phase::kSettling || phase_ == Phase::kTrying);
  }
  bool needs_time() const { return phase_ != Phase::kWaiting; }

  // `nanoseconds` is ignored unless needs_time().
  void note_run(int64_t nanoseconds);

 private:
  enum class Phase : uint8_t { kWaiting, kMeasuring, kSettling, kTrying };
  // A plan that is run only a few times has no trial.
  static constexpr int kLeastWait = 32;

  void begin(Phase phase);
  void conclude(int64_t other_way);

  Phase phase_ = Phase::kWaiting;
  bool is_alone_better_ = false;
  int wait_ = kLeastWait;
  int runs_ = 0;  // In this phase, like the next two.
  int64_t elapsed_ = 0;
  std::array<int64_t, 5> times_{};
  int64_t usual_way_ = 0;
};

}  // namespace marquet
