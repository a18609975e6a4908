#pragma once

// Where a caller posts one job after another, and its helpers take their tasks.
//
// Each worker has a share of a job: the same part of the tasks every time, so that it mostly finds its data
// in its own cache. It then takes what is left of the others' shares. A job has ended when its tasks have,
// whoever did them, so nobody waits for a helper that has not taken one.
//
// Posting writes one cache line, however many workers there are, because nothing is reset between jobs. Each
// job has an origin, above all that earlier jobs counted to, and its counters count from there. To a helper
// that comes late, the shares of a job that has ended therefore look empty for ever.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace marquet::pool {

// Two cache lines, since neighbouring lines are fetched in pairs.
inline constexpr size_t kApart = 128;
// A caller, which is worker 0, and its helpers.
inline constexpr int kMaxWorkers = 256;

struct Job {
  void (*call)(const void* closure, int64_t task, int worker) = nullptr;
  const void* closure = nullptr;
  int64_t tasks = 0;
  int workers = 1;  // At most `tasks`.
  int callers_core = 0;
  uint64_t float_mode = 0;
  int64_t origin = 0;  // Given when it is posted.
};

class Board {
 public:
  // For the caller, once the job before has ended.
  void post(Job& job);
  // Does tasks until all have been taken, and returns how many.
  int64_t lead(const Job& job);
  // Whether the helpers have done all the others.
  bool has_ended(const Job& job, int64_t callers_tasks) const;

  // For helpers. This changes with each job.
  int64_t origin() const { return origin_.load(std::memory_order_acquire); }
  // The latest job, which may have ended. There is none while the next is being posted.
  std::optional<Job> read() const;
  void help(const Job& job, int worker);

 private:
  // Workers report to one counter for each group, and look for more work mostly in their own.
  static constexpr int kGroup = 8;

  class alignas(kApart) Counter {
   public:
    int64_t count(const Job& job) const { return std::max(value_.load(), job.origin) - job.origin; }
    // Adds `step` unless the count has reached `limit`. Returns the count before.
    int64_t add(const Job& job, int64_t step, int64_t limit);

   private:
    std::atomic<int64_t> value_{0};
  };

  int64_t empty_share(const Job& job, int owner, int worker);
  bool help_with_share(const Job& job, int owner, int worker);
  void help_in_group(const Job& job, int first_owner, int worker);

  alignas(kApart) std::atomic<int64_t> origin_{0};  // 0 while the rest of the line is being written.
  std::atomic<decltype(Job::call)> call_{nullptr};
  std::atomic<const void*> closure_{nullptr};
  std::atomic<int64_t> tasks_{0};
  std::atomic<int> workers_{0};
  std::atomic<int> callers_core_{0};
  std::atomic<uint64_t> float_mode_{0};

  alignas(kApart) int64_t tasks_posted_ = 0;
  Counter taken_[kMaxWorkers];          // Of each share.
  Counter done_[kMaxWorkers / kGroup];  // By helpers, of each group's shares.
};

}  // namespace marquet::pool
