#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cstdint>
#include <optional>

namespace marquet {

// A thread that runs until the process ends, and that can be moved from core to core. A move narrows its
// affinity and then restores it, so it never goes to a core that it was not allowed.
class MovableThread {
 public:
  // The thread takes no signals: they are the application's business. False if the system refuses.
  bool start(void* (*entry)(void*), void* argument, const cpu_set_t& cores);

  // The nanoseconds for which it has run, if the system counts them finely enough to show whether it is
  // running at this moment.
  std::optional<int64_t> time_run() const;

  // For the thread itself: goes to another core. If it is on this one as a Guest, it sleeps until the visit
  // ends, or for a short while.
  void leave(int core);

  // While one lives, the thread runs only on the core of its maker, who should sleep. It is then sent away.
  class Guest {
   public:
    explicit Guest(MovableThread& thread);
    Guest(const Guest&) = delete;
    Guest& operator=(const Guest&) = delete;
    ~Guest();

   private:
    MovableThread& thread_;
    int core_ = sched_getcpu();
    bool moved_ = false;
  };

 private:
  // Whether the caller may move the thread, until it calls end_move().
  bool begin_move();
  void avoid(int core) const;
  void end_move();

  pthread_t handle_{};
  std::atomic<bool> started_{false};
  std::atomic<uint32_t> moving_{0};
  cpu_set_t allowed_{};  // During a move.
};

}  // namespace marquet
