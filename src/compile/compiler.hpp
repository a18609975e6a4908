#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "backend_api/backend.hpp"
#include "base/memory_budget.hpp"
#include "marquet/options.hpp"

namespace marquet {

// Packed weights and device programs, which all of a model's plans share.
class PackedCache {
 public:
  std::shared_ptr<const void> find(const std::vector<ConstantPtr>& constants, std::string_view tag,
                                   const std::function<std::shared_ptr<const void>()>& make);
  // Drops what was made from constants that no longer exist.
  void purge();

 private:
  struct Entry {
    std::vector<std::weak_ptr<const Constant>> constants;
    std::shared_ptr<const void> packed;
    bool expired() const;
  };
  std::unordered_map<std::string, Entry> entries_;
};

// Indices into a Compiler's lists.
using BackendId = int32_t;
using KindId = int32_t;
inline constexpr KindId kHostKind = 0;

// What the stages of one model share. One thread plans with it at a time.
struct Compiler {
  Compiler(std::vector<ChosenBackend> chosen, Options given);

  std::vector<ChosenBackend> backends;
  std::vector<MemoryKindPtr> kinds;
  std::vector<std::vector<KindId>> kinds_of;  // Per backend, best first.
  // The largest alignment that a kind asks of a caller's buffer in order to import it.
  int64_t import_alignment = 1;
  Options options;
  // Tests turn these off to get a plan that shares no memory.
  bool views = true;
  bool in_place = true;
  PackedCache packed;
  MemoryBudget packed_budget{options.limits.memory_bytes};

  const MemoryKind::Traits& traits(KindId kind) const { return kinds[kind]->traits; }
  bool can_use(BackendId backend, KindId kind) const;
};

}  // namespace marquet
