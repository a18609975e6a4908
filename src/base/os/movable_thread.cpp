#include "base/os/movable_thread.hpp"

#include <csignal>
#include <ctime>

#include "base/os/waiting.hpp"

namespace marquet {
namespace {

std::optional<int64_t> read_clock(clockid_t clock) {
  timespec time{};
  if (clock_gettime(clock, &time) != 0) return std::nullopt;
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

// Some sandboxes count a thread's time in ticks of several milliseconds.
bool has_fine_clocks() {
  static constinit std::atomic<bool> seen{false};
  if (seen.load(std::memory_order_relaxed)) return true;
  const std::optional<int64_t> first = read_clock(CLOCK_THREAD_CPUTIME_ID);
  const std::optional<int64_t> second = read_clock(CLOCK_THREAD_CPUTIME_ID);
  constexpr int64_t kFineNanoseconds = 100'000;
  if (!first || !second || *second == *first || *second - *first > kFineNanoseconds) return false;
  seen.store(true, std::memory_order_relaxed);
  return true;
}

}  // namespace

bool MovableThread::start(void* (*entry)(void*), void* argument, const cpu_set_t& cores) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const bool created = pthread_create(&handle_, nullptr, entry, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (!created) return false;
  // It would otherwise inherit the affinity of its starter, which may be pinned.
  pthread_setaffinity_np(handle_, sizeof cores, &cores);
  pthread_detach(handle_);
  started_ = true;
  return true;
}

std::optional<int64_t> MovableThread::time_run() const {
  clockid_t clock{};
  if (!started_ || !has_fine_clocks() || pthread_getcpuclockid(handle_, &clock) != 0) return std::nullopt;
  return read_clock(clock);
}

bool MovableThread::begin_move() {
  if (!started_ || moving_.exchange(1) != 0) return false;
  if (pthread_getaffinity_np(handle_, sizeof allowed_, &allowed_) == 0) return true;
  moving_ = 0;
  return false;
}

void MovableThread::avoid(int core) const {
  cpu_set_t others = allowed_;
  CPU_CLR(core, &others);
  if (CPU_COUNT(&others) > 0) pthread_setaffinity_np(handle_, sizeof others, &others);
}

void MovableThread::end_move() {
  pthread_setaffinity_np(handle_, sizeof allowed_, &allowed_);
  moving_ = 0;
}

void MovableThread::leave(int core) {
  constexpr int64_t kVisitNanoseconds = 1'000'000;
  if (!begin_move()) return sleep_on(moving_, 1, kVisitNanoseconds);
  avoid(core);
  end_move();
}

MovableThread::Guest::Guest(MovableThread& thread) : thread_(thread) {
  moved_ = core_ >= 0 && thread.begin_move();
  if (!moved_ || !CPU_ISSET(core_, &thread.allowed_)) return;
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(core_, &only);
  pthread_setaffinity_np(thread.handle_, sizeof only, &only);
}

MovableThread::Guest::~Guest() {
  if (!moved_) return;
  // Woken while it may not stay, it can't be put back on this core.
  thread_.avoid(sched_getcpu());
  wake_one(thread_.moving_);
  thread_.end_move();
}

}  // namespace marquet
