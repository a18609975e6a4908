#pragma once

#include <vector>

#include "backend_api/backend.hpp"
#include "base/memory_budget.hpp"
#include "compile/packed_cache.hpp"
#include "compile/sharing.hpp"
#include "marquet/options.hpp"

namespace marquet {

class LastingImports;

struct Selection;

// An index into a Compiler's backends.
using BackendId = int32_t;

// What the stages of one model share. Several threads may plan with it at once.
struct Compiler {
  Compiler(std::vector<ChosenBackend> chosen, Options given);

  std::vector<ChosenBackend> backends;
  std::vector<MemoryKindPtr> kinds;           // The host's, the backends' and then the bridges.
  std::vector<std::vector<KindId>> kinds_of;  // Per backend, best first.
  Sharing sharing;
  // The largest alignment that a kind asks of a caller's buffer in order to import it.
  int64_t import_alignment = 1;
  std::shared_ptr<LastingImports> imports;
  Options options;
  // Tests turn these off to get a plan that shares no memory.
  bool views = true;
  bool in_place = true;
  // The check of a backend wraps its kernels here.
  void (*after_lowering)(Selection&, const Compiler&) = nullptr;
  PackedCache packed;
  MemoryBudget packed_budget{options.limits.memory_bytes};

  const MemoryKind::Traits& traits(KindId kind) const { return kinds[kind]->traits; }
  bool resizes(BackendId id) const { return backends[id].backend && backends[id].backend->resizes(); }
  bool can_use(BackendId backend, KindId kind) const;
};

}  // namespace marquet
