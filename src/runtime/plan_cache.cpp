#include "runtime/plan_cache.hpp"

#include <algorithm>

#include "base/os/locks.hpp"

namespace marquet {

std::shared_ptr<const Plan> PlanCache::find(const Stage& segment, const PlanKey& key) {
  const BriefLock lock(this);
  std::vector<Entry>& entries = entries_[&segment];
  const auto found =
      std::find_if(entries.begin(), entries.end(), [&](const Entry& entry) { return entry.key == key; });
  if (found == entries.end()) return nullptr;
  std::rotate(found, found + 1, entries.end());
  return entries.back().plan;
}

void PlanCache::add(const Stage& segment, const PlanKey& key, std::shared_ptr<const Plan> plan) {
  constexpr size_t kPlansPerSegment = 32;
  std::shared_ptr<const Plan> dropped;  // Freeing it may call a plugin, so that comes after the lock.
  const BriefLock lock(this);
  std::vector<Entry>& entries = entries_[&segment];
  entries.push_back({key, std::move(plan)});
  if (entries.size() <= kPlansPerSegment) return;
  dropped = std::move(entries.front().plan);
  entries.erase(entries.begin());
}

}  // namespace marquet
