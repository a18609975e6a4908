#include "base/os/waiting.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace marquet {
namespace {

constexpr int64_t kSecond = 1'000'000'000;

}  // namespace

int64_t nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

void sleep_on(const std::atomic<uint32_t>& word, uint32_t seen, int64_t most_nanoseconds) {
  const timespec limit{.tv_sec = most_nanoseconds / kSecond, .tv_nsec = most_nanoseconds % kSecond};
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, seen, most_nanoseconds == kForever ? nullptr : &limit,
          nullptr, 0);
}

void wake_one(const std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
}

void wake_all(const std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace marquet
