#include "compile/compiler.hpp"

#include <algorithm>

#include "base/os/locks.hpp"

namespace marquet {

bool PackedCache::Entry::expired() const {
  return std::any_of(constants.begin(), constants.end(),
                     [](const auto& constant) { return constant.expired(); });
}

std::shared_ptr<const void> PackedCache::find(const std::vector<ConstantPtr>& constants, std::string_view tag,
                                              const std::function<std::shared_ptr<const void>()>& make) {
  std::string key(tag);
  for (const ConstantPtr& constant : constants) {
    const auto address = reinterpret_cast<uintptr_t>(constant.get());
    key.append(reinterpret_cast<const char*>(&address), sizeof address);
  }
  const auto found = entries_.find(key);
  if (found != entries_.end() && !found->second.expired()) return found->second.packed;
  Entry entry{{}, make()};
  for (const ConstantPtr& constant : constants) {
    if (!constant) continue;
    entry.constants.emplace_back(constant);
    constant->drop_pages();
  }
  const BriefLock lock(this);
  Entry& kept = entries_[key];
  std::swap(kept, entry);
  return kept.packed;
}

void PackedCache::purge() {
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    // A plugin may be called to free it, so that comes after the lock.
    decltype(entries_)::node_type dropped;
    const BriefLock lock(this);
    if (const auto looked_at = entry++; looked_at->second.expired()) dropped = entries_.extract(looked_at);
  }
}

Compiler::Compiler(std::vector<ChosenBackend> chosen, Options given)
    : backends(std::move(chosen)), kinds{host_memory()}, options(std::move(given)) {
  for (const ChosenBackend& entry : backends) {
    std::vector<KindId>& own = kinds_of.emplace_back();
    for (const MemoryKindPtr& kind :
         entry.backend ? entry.backend->memory_kinds() : std::vector<MemoryKindPtr>()) {
      const auto known = std::find_if(kinds.begin(), kinds.end(), [&](const MemoryKindPtr& other) {
        return other->traits.id == kind->traits.id;
      });
      own.push_back(static_cast<KindId>(known - kinds.begin()));
      if (known != kinds.end()) continue;
      kinds.push_back(kind);
      if (kind->traits.import_sources != 0)
        import_alignment = std::max(import_alignment, kind->traits.alignment);
    }
    if (own.empty()) own.push_back(kHostKind);
  }
}

bool Compiler::can_use(BackendId backend, KindId kind) const {
  return std::find(kinds_of[backend].begin(), kinds_of[backend].end(), kind) != kinds_of[backend].end();
}

}  // namespace marquet
