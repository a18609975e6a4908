#include "runtime/completion.hpp"

#include <algorithm>

#include "base/interruption.hpp"
#include "base/message.hpp"

namespace marquet {
namespace {

constinit thread_local int callbacks_in_progress = 0;

}  // namespace

bool await_condition(const Bell& bell, const std::function<bool()>& holds, double seconds) {
  constexpr double kNanosecond = 1e-9;
  constexpr double kSecondsBetweenChecks = 2e-3;
  constexpr double kLongestSleepSeconds = 3600;
  const int64_t start = nanoseconds();
  const double slice = is_interruptible() ? kSecondsBetweenChecks : kLongestSleepSeconds;
  for (uint32_t rings = bell.rings(); !holds(); rings = bell.rings()) {
    const double left = seconds - static_cast<double>(nanoseconds() - start) * kNanosecond;
    if (!(left > 0)) return false;
    check_interruption();
    bell.sleep(rings, static_cast<int64_t>(std::min(left, slice) / kNanosecond));
  }
  return true;
}

Completion::InCallback::InCallback() { ++callbacks_in_progress; }
Completion::InCallback::~InCallback() { --callbacks_in_progress; }

bool Completion::is_done() const { return await_done(0); }

bool Completion::await_done(double seconds) const {
  return await(callbacks_in_progress > 0 ? Phase::kEnded : Phase::kDone, seconds);
}

bool Completion::await(Phase phase, double seconds) const {
  return await_condition(bell_, [&] { return has_reached(phase); }, seconds);
}

const Outputs& Completion::outputs() const {
  if (phase_ == Phase::kPending)
    fail(Fault::kCancelled, "the run belongs to the process that forked this one");
  if (error_) std::rethrow_exception(error_);
  return outputs_;
}

bool Completion::leave_waiting(Start start) {
  Start seen = Start::kWaiting;
  return start_.compare_exchange_strong(seen, start) || seen == start;
}

bool Completion::try_start() { return leave_waiting(Start::kStarted); }

bool Completion::withdraw() {
  if (has_ended()) return is_withdrawn();
  if (!leave_waiting(Start::kWithdrawn)) return false;
  is_cancelled_ = true;
  return true;
}

void Completion::cancel() {
  withdraw();
  is_cancelled_ = true;
}

void Completion::fail_with(std::exception_ptr error) {
  try_start();  // It is too late to withdraw it.
  error_ = std::move(error);
}

void Completion::advance(Phase phase) {
  phase_ = phase;
  bell_.ring_for_all();
}

}  // namespace marquet
