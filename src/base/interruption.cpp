#include "base/interruption.hpp"

#include <utility>

namespace marquet {
namespace {

// Under a millisecond of a reference kernel's work.
constexpr int64_t kOperationsPerCheck = 1 << 17;

thread_local Interruption* current = nullptr;

}  // namespace

Interruption::Interruption(void (*check)(const void*), const void* checker)
    : check_(check), checker_(checker), outer_(std::exchange(current, this)) {}

Interruption::~Interruption() { current = outer_; }

void count_work(int64_t operations) {
  Interruption* const active = current;
  if (active == nullptr) return;
  active->unchecked_ += operations + 1;
  if (active->unchecked_ < kOperationsPerCheck) return;
  active->unchecked_ = 0;
  // The check may call the application, which may use another model.
  current = nullptr;
  active->check_(active->checker_);
  current = active;
}

}  // namespace marquet
