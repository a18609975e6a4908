#include "base/interruption.hpp"

#include <utility>

#include "base/message.hpp"

namespace marquet {
namespace {

// Under a millisecond of a reference kernel's work.
constexpr int64_t kOperationsPerCheck = 1 << 17;

// Null while nothing can end the call.
thread_local const Interruption* current = nullptr;

}  // namespace

Interruption::Interruption(const char* what, double timeout, const std::function<bool()>& cancelled)
    : what_(what), timeout_(timeout), cancelled_(cancelled) {
  if (!(timeout >= 0)) fail(Fault::kInvalidInput, "the timeout must not be negative");
  if (timeout > 0) start_ = Clock::now();
  outer_ = std::exchange(current, timeout > 0 || cancelled ? this : nullptr);
}

Interruption::~Interruption() { current = outer_; }

void check_interruption() {
  const Interruption* const active = current;
  if (active == nullptr) return;
  if (active->timeout_ > 0 &&
      std::chrono::duration<double>(Interruption::Clock::now() - active->start_).count() > active->timeout_) {
    throw Interruption::Signal(formatted("{} passed its timeout of {} s", active->what_, active->timeout_));
  }
  if (!active->cancelled_) return;
  // The application may use Marquet from its callback.
  current = nullptr;
  const bool cancelled = active->cancelled_();
  current = active;
  if (cancelled) throw Interruption::Signal(formatted("{} was cancelled", active->what_));
}

bool has_timeout() { return current != nullptr && current->timeout_ > 0; }
bool is_interruptible() { return current != nullptr; }

void count_work(int64_t operations) {
  const Interruption* const active = current;
  if (active == nullptr) return;
  active->unchecked_ += operations + 1;
  if (active->unchecked_ < kOperationsPerCheck) return;
  active->unchecked_ = 0;
  check_interruption();
}

}  // namespace marquet
