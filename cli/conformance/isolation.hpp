// Runs tasks in a child process, so that a backend which crashes or hangs takes only one task with it.
#pragma once

#include <functional>
#include <string>

#include "json.hpp"

namespace marquet::cli::conformance {

// Starts a stage of a task. A failure names its stage, and each stage has the whole time limit.
using Announce = std::function<void(const std::string& stage)>;

struct Outcome {
  Json value{};
  std::string failure{};  // Empty if the task returned.
  bool hung = false;
};

// A time after which no more work starts. It holds in a child too.
class Deadline {
 public:
  // 0 is never.
  explicit Deadline(double seconds);
  bool has_passed() const;

 private:
  double time_;
};

// The process must have one thread, and must not have started the backend.
class Isolation {
 public:
  explicit Isolation(double seconds) : seconds_(seconds) {}

  // Calls `task` for each index below `count` in a child, and `receive` with each outcome here, until that
  // returns false for a failure. One child does all the tasks, and so starts its driver once. It is replaced
  // after a failure, which may have damaged its memory.
  void run(size_t count, const std::function<Json(size_t, const Announce&)>& task,
           const std::function<bool(size_t, const Outcome&)>& receive);

 private:
  class Child;

  Outcome next_outcome(Child& child);

  double seconds_;
  double slowest_stage_ = 0;
};

}  // namespace marquet::cli::conformance
