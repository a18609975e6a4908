#include "base/memory_budget.hpp"

#include <utility>

#include "base/message.hpp"

namespace marquet {
namespace {

thread_local const MemoryBudget* budget_in_scope = nullptr;

}  // namespace

MemoryBudget::Scope::Scope(const MemoryBudget& budget) : outer_(std::exchange(budget_in_scope, &budget)) {}

MemoryBudget::Scope::~Scope() { budget_in_scope = outer_; }

std::shared_ptr<void> MemoryBudget::charge(int64_t bytes) {
  const MemoryBudget* budget = budget_in_scope;
  if (budget == nullptr) return nullptr;
  int64_t before = budget->held();
  do {
    if (bytes > budget->limit_ - before) {
      fail(Fault::kLimit,
           "{} more bytes of packed weights, beside {}, would pass the memory_bytes limit of {}", bytes,
           before, budget->limit_);
    }
  } while (!budget->held_->compare_exchange_weak(before, before + bytes));
  return {budget->held_.get(), [held = budget->held_, bytes](void*) { *held -= bytes; }};
}

}  // namespace marquet
