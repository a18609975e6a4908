#pragma once

// Starts the process's helpers, and shares them fairly among the callers that are running.
//
// Each caller counts as one core. The other cores go round the callers one at a time until each has all the
// helpers that it wants. A helper stays in its team until another needs it, so a lone caller has the same
// ones in every run.

#include <atomic>
#include <cstdint>

#include "base/pool/team.hpp"

namespace marquet::pool {

// A team, and its caller's claim on the pool.
struct Booking {
  Team team;
  // Only the caller writes these three.
  alignas(kApart) bool is_taken = false;
  int wanted = 0;
  int64_t next_review = 0;
  std::atomic<int> granted{0};
};

// It has no destructor, since its threads outlive main().
class Roster {
 public:
  // Null if there are too many callers.
  Booking* book();
  // How many of the helpers that it wants the caller may use in its next job.
  int helpers_for(Booking& booking, int wanted);
  void release(Booking& booking);

  void pretend_cores(int cores);
  // For a forked child, which has none of its parent's threads.
  void forget_all();

 private:
  static constexpr int kMaxCallers = 64;

  void review(Booking& booking, int wanted);
  // Returns how many more helpers it could have used.
  int share_out();
  Helper& spare_helper();
  void start_helpers(int count);

  // All under a BriefLock, but for the teams' own work.
  Booking bookings_[kMaxCallers];
  Helper helpers_[kMaxWorkers - 1];
  int bookings_used_ = 0;
  int started_ = 0;
  int seated_ = 0;
  bool is_starting_ = false;
  int cores_ = 0;
  int pretended_cores_ = 0;
  // When to count the cores again, since they can change, or to try again to start a thread.
  std::atomic<int64_t> next_count_{0};
  int64_t next_start_ = 0;
};

}  // namespace marquet::pool
