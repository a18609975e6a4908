#pragma once

// How two memory kinds come to see one arena.
//
// As a rule, the reader imports what the writer exports. Where it can't, a *bridge* may serve: a kind whose
// buffers are memory of the reader's that the writer can reach, or a descriptor that both import. To the
// writer's steps it is their own kind. It has an arena of its own, so one kind still writes each buffer.

#include <memory>
#include <string>
#include <vector>

#include "backend_api/memory.hpp"

namespace marquet {

// An index into a Compiler's kinds.
using KindId = int32_t;
inline constexpr KindId kHostKind = 0;

// An arena as its reader sees it.
struct SharedArena {
  std::shared_ptr<void> buffer;
  int descriptor = -1;  // That the CPU must bracket its use of, if any.
};

// One model's bridges, and the ways of sharing that its drivers have refused. Thread-safe.
class Sharing {
 public:
  struct Bridge {
    KindId kind;
    KindId writer;
    KindId reader;
  };

  Sharing() = default;
  // Appends the bridges between the kinds of any two backends to `kinds`.
  Sharing(std::vector<MemoryKindPtr>& kinds, const std::vector<std::vector<KindId>>& kinds_of);

  const std::vector<Bridge>& bridges() const { return bridges_; }
  // Null for another kind.
  const Bridge* bridge(KindId kind) const {
    return kind < first_bridge_ ? nullptr : &bridges_[kind - first_bridge_];
  }
  // The kind whose steps write buffers of this one: itself, unless it is a bridge.
  KindId writer_of(KindId kind) const { return bridge(kind) ? bridge(kind)->writer : kind; }
  // A bridge's reader, and any other kind itself.
  KindId reader_of(KindId kind) const { return bridge(kind) ? bridge(kind)->reader : kind; }

  // Whether `reader` can see an arena of this kind, as far as is known.
  bool shares(KindId kind, KindId reader) const;
  // The same for a bridge, after a trial with a small buffer, so that plans and reports rest on what works.
  bool works(const Bridge& bridge) const;
  // Why sharing between the two has failed, with or without a bridge. Empty if it hasn't.
  std::string failure(KindId writer, KindId reader) const;

  // `buffer` is from the kind's allocate(). If this fails, or a bridge's allocate() can't share its memory,
  // that way is refused from then on, and refusals() rises.
  SharedArena share(KindId kind, const std::shared_ptr<void>& buffer, int64_t bytes, KindId reader) const;
  // Plans from before a refusal may still go that way.
  int refusals() const;

 private:
  class Record;
  class BridgeMemory;

  std::vector<MemoryKindPtr> kinds_;
  KindId first_bridge_ = 0;
  std::vector<Bridge> bridges_;
  std::shared_ptr<Record> record_;
};

}  // namespace marquet
