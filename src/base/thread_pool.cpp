#include "base/thread_pool.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <ctime>

#include "base/os/cores.hpp"
#include "base/os/float_mode.hpp"

namespace marquet {
namespace {

// Two cache lines, since neighbouring lines are fetched in pairs.
constexpr size_t kApart = 128;
constexpr int kMaxHelpers = 255;
// A waiter keeps its core for the usual gap between two steps, then offers it to others for as long as
// a step on one thread may take, then sleeps.
constexpr int64_t kSpinNanoseconds = 30'000;
constexpr int64_t kYieldNanoseconds = 600'000;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

int64_t nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// A run of tasks. Its owner takes from the front and others from the back, so a worker mostly gets the
// same part of a tensor from one step to the next, and finds it in its own cache.
class alignas(kApart) Share {
 public:
  static constexpr int64_t kMaxTasks = INT32_MAX;

  void assign(uint64_t begin, uint64_t end) { range_.store(end << 32 | begin, std::memory_order_relaxed); }

  // A task, or -1 if none is left.
  int64_t take(bool from_front) {
    uint64_t range = range_.load(std::memory_order_relaxed);
    for (;;) {
      const int64_t begin = range & UINT32_MAX;
      const int64_t end = range >> 32;
      if (begin == end) return -1;
      const uint64_t rest = from_front ? range + 1 : range - (uint64_t{1} << 32);
      if (range_.compare_exchange_weak(range, rest, std::memory_order_relaxed)) {
        return from_front ? begin : end - 1;
      }
    }
  }

 private:
  std::atomic<uint64_t> range_{0};
};

struct Job {
  void (*call)(const void*, int64_t, int) = nullptr;
  const void* closure = nullptr;
  int64_t first_task = 0;
  uint64_t float_mode = 0;
};

// One worker's place in a job. The seats of a job form a ring.
struct Seat {
  Share share;
  Seat* next = nullptr;

  void work(const Job& job, int worker) {
    Seat* seat = this;
    do {
      for (int64_t task = 0; (task = seat->share.take(seat == this)) >= 0;) {
        job.call(job.closure, job.first_task + task, worker);
      }
      seat = seat->next;
    } while (seat != this);
  }
};

// A thread of the pool. A caller hires it, offers it a job, and at the end either withdraws the offer or,
// if the helper has begun, waits for it.
class alignas(kApart) Helper {
 public:
  Seat seat;

  bool hire() { return !hired_.exchange(true, std::memory_order_acquire); }

  void offer(const Job& job, int worker) {
    job_ = job;
    worker_ = worker;
    announce(kOffered);
  }

  void finish() {
    uint32_t offered = kOffered;
    if (!state_.compare_exchange_strong(offered, kIdle)) await(kIdle);
  }

  void release() { hired_.store(false, std::memory_order_release); }

  // Starts the thread, already hired. It takes no signals: they are the application's business.
  bool start(const cpu_set_t& cores) {
    hired_ = true;
    state_ = kIdle;
    sleepers_ = 0;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread{};
    const auto entry = [](void* helper) -> void* { static_cast<Helper*>(helper)->serve(); };
    const bool started = pthread_create(&thread, nullptr, entry, this) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (!started) return false;
    // It would otherwise inherit the affinity of its starter, which may be pinned.
    pthread_setaffinity_np(thread, sizeof cores, &cores);
    pthread_detach(thread);
    return true;
  }

 private:
  enum State : uint32_t { kIdle, kOffered, kWorking };

  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "marquet");
    for (;;) {
      await(kOffered);
      uint32_t offered = kOffered;
      if (!state_.compare_exchange_strong(offered, kWorking)) continue;
      if ((float_mode() & ~kStatusBits) != job_.float_mode) set_float_mode(job_.float_mode);
      seat.work(job_, worker_);
      announce(kIdle);
    }
  }

  void announce(State state) {
    state_ = state;
    if (sleepers_ != 0) syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, INT32_MAX, nullptr, nullptr, 0);
  }

  bool spin_for(State wanted) const {
    const int64_t start = nanoseconds();
    for (int64_t waited = 0; waited < kYieldNanoseconds; waited = nanoseconds() - start) {
      if (waited > kSpinNanoseconds) sched_yield();
      for (int look = 0; look < 64; ++look) {
        if (state_.load(std::memory_order_acquire) == wanted) return true;
        relax();
      }
    }
    return false;
  }

  // Spins again after every wake-up: an offer withdrawn meanwhile means that more are coming.
  void await(State wanted) {
    while (!spin_for(wanted)) {
      ++sleepers_;
      const uint32_t seen = state_;
      if (seen != wanted) syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
      --sleepers_;
    }
  }

  alignas(kApart) std::atomic<uint32_t> state_{kIdle};
  std::atomic<uint32_t> sleepers_{0};
  Job job_;
  int worker_ = 0;
  alignas(kApart) std::atomic<bool> hired_{false};
};

// Has no destructor, since its threads outlive main().
class Pool {
 public:
  // Hires up to `wanted` helpers, the lowest free ones, so a lone caller gets the same team every time.
  int hire(int wanted, Helper** team) {
    int hired = 0;
    const int size = size_.load(std::memory_order_acquire);
    for (int i = 0; i < size && hired < wanted; ++i) {
      if (helpers_[i].hire()) team[hired++] = &helpers_[i];
    }
    for (; hired < wanted; ++hired) {
      team[hired] = grow();
      if (team[hired] == nullptr) break;
    }
    return hired;
  }

  void forget_helpers() {
    size_ = 0;
    growing_ = false;
    next_look_ = 0;
  }

 private:
  // Threads beyond the cores would only take turns, so the pool stops there. The cores can change, so it
  // looks again now and then.
  Helper* grow() {
    constexpr int64_t kBetweenLooksNanoseconds = 10'000'000;
    const int64_t now = nanoseconds();
    if (now < next_look_.load(std::memory_order_relaxed) ||
        growing_.exchange(true, std::memory_order_acquire))
      return nullptr;
    const int size = size_.load(std::memory_order_relaxed);
    const cpu_set_t cores = process_cores();
    const bool grown = size < std::min(kMaxHelpers, CPU_COUNT(&cores) - 1) && helpers_[size].start(cores);
    if (grown) size_.store(size + 1, std::memory_order_release);
    next_look_.store(grown ? 0 : now + kBetweenLooksNanoseconds, std::memory_order_relaxed);
    growing_.store(false, std::memory_order_release);
    return grown ? &helpers_[size] : nullptr;
  }

  Helper helpers_[kMaxHelpers];
  std::atomic<int> size_{0};
  std::atomic<bool> growing_{false};
  std::atomic<int64_t> next_look_{0};
};

constinit Pool pool;

// A forked child has none of its parent's threads.
__attribute__((constructor)) void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] { pool.forget_helpers(); });
}

void run(const Job& job, int64_t tasks, int threads) {
  Helper* team[kMaxHelpers];
  const int helpers = pool.hire(std::min<int64_t>({threads - 1, tasks - 1, kMaxHelpers}), team);
  const auto boundary = [&](int worker) { return (tasks * worker + helpers) / (helpers + 1); };
  Seat own;
  Seat* last = &own;
  own.share.assign(0, boundary(1));
  for (int i = 0; i < helpers; ++i) {
    last = last->next = &team[i]->seat;
    last->share.assign(boundary(i + 1), boundary(i + 2));
  }
  last->next = &own;
  for (int i = 0; i < helpers; ++i) team[i]->offer(job, i + 1);
  own.work(job, 0);
  // Helpers look into each other's seats, so none is released until all have finished.
  for (int i = 0; i < helpers; ++i) team[i]->finish();
  for (int i = 0; i < helpers; ++i) team[i]->release();
}

}  // namespace

void Threads::dispatch(int64_t tasks, Task call, const void* closure) const {
  for (int64_t first = 0; first < tasks; first += Share::kMaxTasks) {
    run({call, closure, first, float_mode() & ~kStatusBits}, std::min(tasks - first, Share::kMaxTasks),
        count_);
  }
}

}  // namespace marquet
