#pragma once

// Ways for a thread to wait for another. None of them has state that a fork could leave locked.

#include <atomic>
#include <cstdint>

namespace marquet {

// On a clock that never goes back.
int64_t nanoseconds();

inline constexpr int64_t kForever = -1;

// Sleeps if `word` holds `seen`, until it is woken or the time is up. It may also return for no reason.
void sleep_on(const std::atomic<uint32_t>& word, uint32_t seen, int64_t most_nanoseconds = kForever);
void wake_one(const std::atomic<uint32_t>& word);
void wake_all(const std::atomic<uint32_t>& word);

// Wakes a sleeper, who reads rings(), then tests what it waits for, and only then sleeps.
class Bell {
 public:
  uint32_t rings() const { return rings_; }
  void sleep(uint32_t rings, int64_t most_nanoseconds = kForever) const {
    sleep_on(rings_, rings, most_nanoseconds);
  }
  void ring() {
    ++rings_;
    wake_one(rings_);
  }
  void ring_for_all() {
    ++rings_;
    wake_all(rings_);
  }

 private:
  std::atomic<uint32_t> rings_{0};
};

// Keeps the core until `holds()`, or for about this long. Returns whether it holds.
template <class Condition>
bool spin_until(const Condition& holds, int64_t most_nanoseconds) {
  // Most waits end before the clock is first read.
  constexpr int kLooksPerReading = 64;
  for (int64_t end = 0;;) {
    for (int look = 0; look < kLooksPerReading; ++look) {
      if (holds()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("isb");
#endif
    }
    const int64_t now = nanoseconds();
    if (end == 0) end = now + most_nanoseconds;
    if (now >= end) return false;
  }
}

}  // namespace marquet
