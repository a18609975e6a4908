#pragma once

#include <atomic>
#include <vector>

#include "base/os/waiting.hpp"
#include "compile/select/lanes.hpp"

namespace marquet {

// How far a run has come, so that the next frame can follow it through a pipeline. A pipeline stage is what a
// lane does without waiting for another, or turning from transfers to queued work or back. Thread-safe.
class Progress {
 public:
  explicit Progress(const Compiler& compiler) : stages_(lane_count(compiler)) {}

  int64_t stages_left(LaneId lane) const { return stages_[lane]; }
  bool is_finished() const { return is_finished_; }
  // Rings at each change.
  const Bell& bell() const { return bell_; }

  void leave_stage(LaneId lane) {
    ++stages_[lane];
    bell_.ring_for_all();
  }
  // For whoever started the run, however it has ended.
  void finish() {
    is_finished_ = true;
    bell_.ring_for_all();
  }

 private:
  std::vector<std::atomic<int64_t>> stages_;
  std::atomic<bool> is_finished_ = false;
  Bell bell_;
};

}  // namespace marquet
