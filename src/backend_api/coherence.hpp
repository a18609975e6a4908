#pragma once

#include "backend_api/memory.hpp"

namespace marquet {

// For a MemoryKind that can tell whether its publish() and refresh() do anything.
class Coherence {
 public:
  virtual bool is_coherent() const = 0;

 protected:
  ~Coherence() = default;
};

// Whether the kind and others always see the same bytes in memory that they share. If not, only one of them
// may ever write a buffer.
inline bool is_coherent(const MemoryKind& kind) {
  const auto* known = dynamic_cast<const Coherence*>(&kind);
  return known != nullptr && known->is_coherent();
}

}  // namespace marquet
