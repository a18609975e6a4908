#include "runtime/plan_cache.hpp"

#include <algorithm>

namespace marquet {

std::shared_ptr<const Plan> PlanCache::find(const Stage& segment, const PlanKey& key) {
  const std::lock_guard lock(mutex_);
  std::vector<Entry>& entries = entries_[&segment];
  const auto found =
      std::find_if(entries.begin(), entries.end(), [&](const Entry& entry) { return entry.key == key; });
  if (found == entries.end()) return nullptr;
  std::rotate(found, found + 1, entries.end());
  return entries.back().plan;
}

void PlanCache::add(const Stage& segment, const PlanKey& key, std::shared_ptr<const Plan> plan) {
  constexpr size_t kPlansPerSegment = 32;
  const std::lock_guard lock(mutex_);
  std::vector<Entry>& entries = entries_[&segment];
  entries.push_back({key, std::move(plan)});
  if (entries.size() > kPlansPerSegment) entries.erase(entries.begin());
}

}  // namespace marquet
