#pragma once

// Lets a caller end a load or a run early. Long work calls check_interruption() or count_work() as it goes,
// wherever an exception may pass: never under a BriefLock, nor in a task of the thread pool.

#include <chrono>
#include <cstdint>
#include <functional>
#include <stdexcept>

#include "marquet/error.hpp"

namespace marquet {

// What a caller asks of the call that this thread is in.
class Interruption {
 public:
  // Throws Cancelled once `body` passes `timeout` seconds, unless that is 0, or `cancelled` says so.
  // `what` is the subject of the message, such as "the run".
  template <class Body>
  static auto during(const char* what, double timeout, const std::function<bool()>& cancelled,
                     Body body) try {
    const Interruption scope(what, timeout, cancelled);
    return body();
  } catch (const Signal& signal) {
    throw Cancelled(signal.what());
  }

  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;

 private:
  friend void check_interruption();
  friend bool has_timeout();
  friend void count_work(int64_t operations);
  using Clock = std::chrono::steady_clock;
  // No Error, so that code which tries another way after one doesn't go on, or keep a worse result.
  struct Signal : std::runtime_error {
    using runtime_error::runtime_error;
  };

  Interruption(const char* what, double timeout, const std::function<bool()>& cancelled);
  ~Interruption();

  const char* what_;
  double timeout_;
  const std::function<bool()>& cancelled_;
  Clock::time_point start_;
  const Interruption* outer_;
  mutable int64_t unchecked_ = 0;
};

void check_interruption();
// Whether the call that this thread is in has a timeout; and whether it has that or a `cancelled` callback.
bool has_timeout();
bool is_interruptible();

// Notes roughly how many arithmetic operations come next, and checks now and then.
void count_work(int64_t operations);

// A comparison that lets a sort be interrupted. `comparisons` is a count for its copies to share.
template <class Less>
auto interruptible(Less less, int64_t& comparisons) {
  return [less, &comparisons](const auto& a, const auto& b) {
    constexpr int64_t kBatch = 4096;
    if (++comparisons % kBatch == 0) count_work(8 * kBatch);
    return less(a, b);
  };
}

}  // namespace marquet
