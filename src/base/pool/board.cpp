#include "base/pool/board.hpp"

namespace marquet::pool {
namespace {

constexpr auto kAcquire = std::memory_order_acquire;
constexpr auto kRelease = std::memory_order_release;

// The caller needs no counter to take task 0, which is in no share.
int64_t start_of_share(const Job& job, int owner) {
  if (owner == 0) return 1;
  if (owner >= job.workers) return job.tasks;
  const auto spare = static_cast<int>(job.tasks % job.workers);
  return job.tasks / job.workers * owner + (spare * owner + job.workers - 1) / job.workers;
}

}  // namespace

int64_t Board::Counter::add(const Job& job, int64_t step, int64_t limit) {
  for (int64_t seen = value_.load(std::memory_order_relaxed);;) {
    const int64_t before = std::max(seen, job.origin) - job.origin;
    if (before >= limit || value_.compare_exchange_weak(seen, job.origin + before + step)) return before;
  }
}

void Board::post(Job& job) {
  job.origin = tasks_posted_ + 1;
  tasks_posted_ += job.tasks;
  origin_.store(0, kRelease);
  call_.store(job.call, kRelease);
  closure_.store(job.closure, kRelease);
  tasks_.store(job.tasks, kRelease);
  workers_.store(job.workers, kRelease);
  callers_core_.store(job.callers_core, kRelease);
  float_mode_.store(job.float_mode, kRelease);
  origin_.store(job.origin, kRelease);
}

std::optional<Job> Board::read() const {
  const int64_t before = origin();
  const Job job{.call = call_.load(kAcquire),
                .closure = closure_.load(kAcquire),
                .tasks = tasks_.load(kAcquire),
                .workers = workers_.load(kAcquire),
                .callers_core = callers_core_.load(kAcquire),
                .float_mode = float_mode_.load(kAcquire),
                .origin = before};
  if (before == 0 || origin() != before) return std::nullopt;
  return job;
}

int64_t Board::empty_share(const Job& job, int owner, int worker) {
  const int64_t start = start_of_share(job, owner);
  const int64_t size = start_of_share(job, owner + 1) - start;
  int64_t done = 0;
  for (int64_t next = 0; next < size && (next = taken_[owner].add(job, 1, size)) < size; ++next, ++done)
    job.call(job.closure, start + next, worker);
  return done;
}

int64_t Board::lead(const Job& job) {
  job.call(job.closure, 0, 0);
  int64_t done = 1 + empty_share(job, 0, 0);
  if (has_ended(job, done)) return done;
  for (int first = 0; first < job.workers; first += kGroup) {
    const int end = std::min(first + kGroup, job.workers);
    const int64_t size = start_of_share(job, end) - start_of_share(job, first);
    for (int owner = std::max(first, 1); owner < end && done_[first / kGroup].count(job) < size; ++owner)
      done += empty_share(job, owner, 0);
  }
  return done;
}

bool Board::has_ended(const Job& job, int64_t callers_tasks) const {
  int64_t done = callers_tasks;
  for (int first = 0; first < job.workers; first += kGroup) done += done_[first / kGroup].count(job);
  return done == job.tasks;
}

bool Board::help_with_share(const Job& job, int owner, int worker) {
  const int64_t done = owner < job.workers ? empty_share(job, owner, worker) : 0;
  if (done > 0) done_[owner / kGroup].add(job, done, job.tasks);
  return done > 0;
}

void Board::help_in_group(const Job& job, int first_owner, int worker) {
  for (int step = 0; step < kGroup; ++step) help_with_share(job, first_owner ^ step, worker);
}

void Board::help(const Job& job, int worker) {
  __builtin_prefetch(job.closure);
  help_in_group(job, worker, worker);
  // One share of each other group shows whether that group is behind, as a cluster of slow cores would be.
  const int groups = (job.workers + kGroup - 1) / kGroup;
  for (int step = 1; step < groups && origin() == job.origin; ++step) {
    const int owner = std::min((worker + step * kGroup) % (groups * kGroup), job.workers - 1);
    if (help_with_share(job, owner, worker)) help_in_group(job, owner, worker);
  }
}

}  // namespace marquet::pool
