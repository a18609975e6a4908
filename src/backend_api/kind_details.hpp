#pragma once

#include "backend_api/memory.hpp"

namespace marquet {

// For a MemoryKind that can tell more than its traits do.
class KindDetails {
 public:
  virtual bool is_coherent() const = 0;
  virtual bool names_device() const = 0;

 protected:
  ~KindDetails() = default;
};

// Whether the kind and others always see the same bytes in memory that they share. If not, only one of them
// may ever write a buffer.
inline bool is_coherent(const MemoryKind& kind) {
  const auto* details = dynamic_cast<const KindDetails*>(&kind);
  return details != nullptr && details->is_coherent();
}

// Whether other models on the same device are sure to have a kind that can use this one's buffers.
inline bool names_device(const MemoryKind& kind) {
  const auto* details = dynamic_cast<const KindDetails*>(&kind);
  return details != nullptr ? details->names_device() : !kind.traits.device.empty();
}

}  // namespace marquet
