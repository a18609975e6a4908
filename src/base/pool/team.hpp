#pragma once

// A caller's helpers, and how the two sides wait for each other.
//
// Helpers watch their team's board, and sleep when it has had nothing for them for a while. Waking fans out:
// each worker that sees a job wakes two more.
//
// Other programs may want the same cores. A helper that loses its core in the middle of a task would hold up
// the job for a whole time slice, so the caller, which has nothing else to do, lends it its own core to
// finish on. A helper that finds itself on the caller's core at any other time leaves it.

#include <atomic>
#include <cstdint>

#include "base/os/movable_thread.hpp"
#include "base/os/waiting.hpp"
#include "base/pool/board.hpp"

namespace marquet::pool {

class Helper;
class Team;

// The right to be one worker of one team.
struct Seat {
  Team* team = nullptr;
  int worker = 0;
  std::atomic<Helper*> member{nullptr};    // To whom it was given.
  std::atomic<Helper*> occupant{nullptr};  // Who uses it. For a while, that may be an earlier member.
};

// Teams and helpers are never destroyed, so a helper may look at a team that it has left.
class alignas(kApart) Helper {
 public:
  bool start(const cpu_set_t& cores);

 private:
  friend class Team;

  [[noreturn]] void serve();
  // Returns when it has lost the seat or had no work for long, with the origin of the last job that it saw.
  int64_t attend(const Seat& seat);
  bool wait_for_news(const Seat& seat, int64_t origin, int64_t& idle_since) const;
  // False if it had to stay on the caller's core.
  bool make_way(const Job& job);

  std::atomic<Seat*> seat_{nullptr};
  std::atomic<bool> working_{false};
  int64_t next_move_ = 0;
  Bell bell_;
  MovableThread thread_;
};

class Team {
 public:
  // For one caller at a time. It returns when the job has ended.
  void run(Job job);
  // Whether the calling thread is a helper, or a caller within run().
  static bool is_at_work();

  // For one thread at a time, also during a job.
  int helpers() const { return helpers_; }
  void add(Helper& helper);
  Helper& remove_last();

 private:
  friend class Helper;
  static constexpr int kWordBits = 64;

  void note_asleep(int worker);
  void wake_some(const Job& job);
  void wait_for_end(const Job& job, int64_t callers_tasks);
  Helper* next_at_work(const Job& job, int& worker) const;
  template <class Condition>
  bool sleep_until(const Condition& holds);

  Board board_;
  // Read in every job, and seldom written.
  alignas(kApart) std::atomic<uint64_t> asleep_[kMaxWorkers / kWordBits] = {};
  std::atomic<bool> caller_sleeps_{false};
  Bell callers_bell_;
  alignas(kApart) Seat seats_[kMaxWorkers];
  int helpers_ = 0;
};

}  // namespace marquet::pool
