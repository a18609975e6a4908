#include "base/os/locks.hpp"

#include <pthread.h>

#include "base/interruption.hpp"
#include "base/os/waiting.hpp"

namespace marquet {
namespace {

constexpr int kSharedLockBits = 5;
struct alignas(128) SharedLock {
  std::mutex mutex;
};
constinit SharedLock shared_locks[1 << kSharedLockBits];

constexpr uint32_t kWaiting = 1;
// Rises in each forked child, and leaves kWaiting clear.
constinit std::atomic<uint32_t> generation{2};

void before_fork() {
  for (SharedLock& lock : shared_locks) lock.mutex.lock();
}

void after_fork() {
  for (SharedLock& lock : shared_locks) lock.mutex.unlock();
}

__attribute__((constructor)) void watch_forks() {
  pthread_atfork(before_fork, after_fork, [] {
    generation += 2;
    after_fork();
  });
}

// A child's new thread may get the handle of one that was left behind.
uint64_t this_thread() {
  return pthread_self() ^ uint64_t { generation.load(std::memory_order_relaxed) } << 48;
}

}  // namespace

uint32_t fork_generation() { return generation.load(std::memory_order_relaxed); }

BriefLock::BriefLock(const void* object)
    : held_(shared_locks[reinterpret_cast<uintptr_t>(object) * 0x9E3779B97F4A7C15 >> (64 - kSharedLockBits)]
                .mutex) {}

Turn::Turn(TurnLock& lock) : lock_(lock) {
  uint32_t seen = 0;
  if (!lock.word_.compare_exchange_strong(seen, generation.load(std::memory_order_relaxed))) {
    nested_ = lock.holder_.load(std::memory_order_relaxed) == this_thread();
    if (!nested_) wait(seen);
  }
  lock.holder_.store(this_thread(), std::memory_order_relaxed);
}

void Turn::wait(uint32_t seen) {
  constexpr int64_t kBetweenChecksNanoseconds = 5'000'000;
  for (;;) {
    const uint32_t contended = generation | kWaiting;
    if (!lock_.word_.compare_exchange_strong(seen, contended)) continue;
    if ((seen | kWaiting) != contended) break;
    sleep_on(lock_.word_, contended, kBetweenChecksNanoseconds);
    check_interruption();
    seen = 0;
  }
  follows_abandoned_ = seen != 0;
}

Turn::~Turn() {
  if (nested_) return;
  lock_.holder_.store(0, std::memory_order_relaxed);
  if ((lock_.word_.exchange(0) & kWaiting) != 0) wake_one(lock_.word_);
}

}  // namespace marquet
