#include "compile/packed_cache.hpp"

#include <algorithm>
#include <atomic>

#include "base/os/locks.hpp"
#include "graph/derived_constants.hpp"

namespace marquet {

struct PackedCache::Entry {
  std::vector<std::weak_ptr<const Constant>> constants;
  TurnLock making;
  std::atomic<bool> is_made{false};
  std::shared_ptr<const void> packed;  // Never changes once it is made.

  // Other bytes may then have the address that is in its key.
  bool expired() const {
    return std::ranges::any_of(constants, [](const auto& constant) { return constant.expired(); });
  }
};

std::shared_ptr<PackedCache::Entry> PackedCache::entry_for(const std::vector<ConstantPtr>& constants,
                                                           std::string_view tag) {
  std::string key(tag);
  for (const ConstantPtr& constant : constants) {
    key += constant ? '+' : '-';
    if (constant) key += identity_of(*constant);
  }
  // A plugin may be called to free an entry, so that comes after the lock.
  std::shared_ptr<Entry> replaced;
  const BriefLock lock(this);
  const auto found = entries_.find(key);
  if (found != entries_.end() && !found->second->expired()) return found->second;
  auto entry = std::make_shared<Entry>();
  for (const ConstantPtr& constant : constants) {
    if (constant) entry->constants.emplace_back(constant);
  }
  replaced = std::exchange(entries_[std::move(key)], entry);
  return entry;
}

std::shared_ptr<const void> PackedCache::find(const std::vector<ConstantPtr>& constants, std::string_view tag,
                                              const Make& make) {
  const std::shared_ptr<Entry> entry = entry_for(constants, tag);
  if (entry->is_made) return entry->packed;
  // A turn that a fork has cut short left nothing behind, and a nested one may finish before the outer.
  const Turn turn(entry->making);
  if (entry->is_made) return entry->packed;
  const std::shared_ptr<const void> packed = make();
  for (const ConstantPtr& constant : constants) {
    if (constant) constant->drop_pages();
  }
  const BriefLock lock(entry.get());
  if (!entry->is_made) entry->packed = packed;
  entry->is_made = true;
  return entry->packed;
}

void PackedCache::purge() {
  std::vector<std::shared_ptr<Entry>> freed_after_lock;
  const BriefLock lock(this);
  std::erase_if(entries_, [&](const auto& known) {
    if (!known.second->expired()) return false;
    freed_after_lock.push_back(known.second);
    return true;
  });
}

}  // namespace marquet
