#include "compile/lasting_imports.hpp"

#include <algorithm>

#include "backend_api/kind_details.hpp"

namespace marquet {

LastingImports::LastingImports(std::vector<MemoryKindPtr> kinds) : kinds_(std::move(kinds)) {
  for (const MemoryKindPtr& kind : kinds_) is_coherent_.push_back(is_coherent(*kind));
}

LastingImports::~LastingImports() {
  for (const std::weak_ptr<Storage>& known : storages_) {
    const std::shared_ptr<Storage> storage = known.lock();
    if (!storage) continue;
    for (const MemoryKindPtr& kind : kinds_) storage->forget(&kind);
  }
}

LastingImports::ImportPtr LastingImports::find(const Storage& storage, KindId kind, Access access) const {
  return storage.find(&kinds_[kind], is_for_writing(kind, access));
}

LastingImports::ImportPtr LastingImports::replace(const std::shared_ptr<Storage>& storage, KindId kind,
                                                  Access access, const ImportPtr& outdated,
                                                  const std::function<Storage::Import()>& make) {
  const Turn turn(importing_);
  if (ImportPtr known = find(*storage, kind, access); known != outdated) return known;
  {
    const BriefLock lock(this);
    if (storages_.size() == storages_.capacity())
      std::erase_if(storages_, [](const auto& known) { return known.expired(); });
    storages_.push_back(storage);
  }
  const auto made = std::make_shared<Storage::Import>(make());
  made->importer = &kinds_[kind];
  made->is_for_writing = is_for_writing(kind, access);
  storage->remember(made);
  return made;
}

void LastingImports::begin_reading(const void* reader, const MemoryKind& kind, Address address,
                                   int64_t bytes) {
  const BriefLock lock(this);
  readings_.push_back({.reader = reader,
                       .kind = &kind,
                       .buffer = address.buffer,
                       .begin = address.offset,
                       .end = address.offset + bytes,
                       .generation = fork_generation()});
}

void LastingImports::end_reading(const void* reader) {
  const BriefLock lock(this);
  std::erase_if(readings_, [&](const Reading& reading) { return reading.reader == reader; });
}

void LastingImports::refresh(MemoryKind& kind, Address address, int64_t bytes) {
  const auto is_here = [&](const Reading& reading) {
    return reading.kind == &kind && reading.buffer == address.buffer &&
           reading.generation == fork_generation();
  };
  bool is_lasting = false;
  {
    const BriefLock lock(this);
    is_lasting = std::ranges::any_of(readings_, is_here);
  }
  if (!is_lasting) return kind.refresh(address, bytes);
  const Turn turn(refreshing_);
  const int64_t end = address.offset + bytes;
  // No caller may write what a run is reading, so the bytes of a fresh reading are fresh for all.
  for (int64_t next = address.offset; next < end;) {
    int64_t fresh_until = next;
    int64_t stale_until = end;
    {
      const BriefLock lock(this);
      for (const Reading& reading : readings_) {
        if (!is_here(reading) || !reading.is_fresh) continue;
        if (reading.begin > next) {
          stale_until = std::min(stale_until, reading.begin);
        } else {
          fresh_until = std::max(fresh_until, reading.end);
        }
      }
    }
    if (fresh_until == next) kind.refresh({address.buffer, next}, stale_until - next);
    next = fresh_until == next ? stale_until : fresh_until;
  }
  const BriefLock lock(this);
  for (Reading& reading : readings_)
    reading.is_fresh |= is_here(reading) && address.offset <= reading.begin && reading.end <= end;
}

}  // namespace marquet
