#include "runtime/plan_cache.hpp"

#include <algorithm>

#include "base/os/locks.hpp"
#include "compile/shape/size_class.hpp"

namespace marquet {
namespace {

constexpr int64_t kMostBytes = 4 << 20;

std::string_view bytes_of(const PlanKey& key) {
  return {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(int64_t)};
}

// An estimate. A plan that is its class's only one may be all that keeps a plugin's compiled partitions
// alive, whose size is unknown, so there are few of those.
int64_t weight_of(const Plan& plan) {
  constexpr int64_t kKernelBytes = 768;
  constexpr int64_t kMostFixedPlans = 32;
  const auto own =
      static_cast<int64_t>(sizeof plan + plan.actions.size() * sizeof(Action) +
                           plan.locations.size() * sizeof(Location) + plan.blocks.size() * sizeof(Block) +
                           plan.values.size() * sizeof(int64_t) + plan.kernels.size() * kKernelBytes);
  const int64_t folded = plan.schedule->selection->folded_bytes;
  return plan.size_class->is_open() ? own + folded / kMostFixedPlans
                                    : std::max(own + folded, kMostBytes / kMostFixedPlans);
}

}  // namespace

std::shared_ptr<const Plan> PlanCache::find(const PlanKey& key) {
  const BriefLock lock(this);
  const auto found = by_key_.find(bytes_of(key));
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return entries_.front().plan;
}

void PlanCache::add(const PlanKey& key, std::shared_ptr<const Plan> plan) {
  const int64_t bytes = weight_of(*plan) + std::ssize(bytes_of(key));
  // Freeing a plan may call a plugin, so that comes after the lock.
  std::list<Entry> outside{{key, std::move(plan), bytes}};
  const BriefLock lock(this);
  if (!by_key_.emplace(bytes_of(outside.front().key), outside.begin()).second) return;
  entries_.splice(entries_.begin(), outside);
  for (bytes_ += bytes; bytes_ > kMostBytes && entries_.size() > 1;) {
    bytes_ -= entries_.back().bytes;
    by_key_.erase(bytes_of(entries_.back().key));
    outside.splice(outside.begin(), entries_, std::prev(entries_.end()));
  }
}

}  // namespace marquet
