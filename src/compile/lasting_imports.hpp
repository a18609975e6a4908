#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/os/locks.hpp"
#include "compile/compiler.hpp"
#include "graph/storage.hpp"

namespace marquet {

// One model's imports of callers' storages. Each ends with its storage or with the model, whichever is first,
// so that neither keeps the other alive. Thread-safe.
class LastingImports {
 public:
  using ImportPtr = std::shared_ptr<const Storage::Import>;

  explicit LastingImports(std::vector<MemoryKindPtr> kinds);
  LastingImports(const LastingImports&) = delete;
  LastingImports& operator=(const LastingImports&) = delete;
  ~LastingImports();

  // Null if there is none. Reading and writing share an import if the kind is coherent.
  ImportPtr find(const Storage& storage, KindId kind, Access access) const;
  // Replaces `outdated`, which find() gave, with what `make` returns, unless another thread has done so.
  ImportPtr replace(const std::shared_ptr<Storage>& storage, KindId kind, Access access,
                    const ImportPtr& outdated, const std::function<Storage::Import()>& make);

  // Runs that read the same bytes of an import at the same time share one refresh, because a kind must not
  // be refreshed under its queued work. A reader is anything whose address stands for one run.
  void begin_reading(const void* reader, const MemoryKind& kind, Address address, int64_t bytes);
  void end_reading(const void* reader);
  void refresh(MemoryKind& kind, Address address, int64_t bytes);

 private:
  struct Reading {
    const void* reader = nullptr;
    const MemoryKind* kind = nullptr;
    void* buffer = nullptr;
    int64_t begin = 0;
    int64_t end = 0;
    uint32_t generation = 0;  // A forked child has none of its parent's runs.
    bool is_fresh = false;
  };

  bool is_for_writing(KindId kind, Access access) const {
    return access == Access::kWrite && !is_coherent_[kind];
  }

  const std::vector<MemoryKindPtr> kinds_;
  std::vector<bool> is_coherent_;
  TurnLock importing_;
  TurnLock refreshing_;
  // Under a BriefLock.
  std::vector<std::weak_ptr<Storage>> storages_;
  std::vector<Reading> readings_;
};

}  // namespace marquet
