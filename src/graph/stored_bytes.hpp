#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "marquet/tensor.hpp"

namespace marquet {

// The bytes behind one constant, or behind several views of it. Once something else holds the same
// information, as packed weights do, they can be released: they are then made again for each reader.
//
// Thread-safe, and no thread waits for another. A reader owns a share of the memory that it reads, so a
// release takes effect when the last reader has gone.
class StoredBytes {
 public:
  using Held = std::shared_ptr<const std::byte>;
  // Writes all the bytes. May run on several threads at once.
  using Restore = std::function<void(std::byte*)>;

  struct Origin {
    // The pages are a file's, and the system reads them again by itself.
    bool mapped = false;
    // How many rewrites lie between these bytes and those of a file or a caller.
    int derivations = 0;
  };

  StoredBytes(Held bytes, int64_t size, Origin origin)
      : size_(size), origin_(origin), resident_(std::move(bytes)) {}
  // Shares a row-major tensor's memory.
  static Held held(Tensor tensor);

  int64_t size() const { return size_; }
  const Origin& origin() const { return origin_; }
  // With no promise of alignment. Restores them if need be.
  Held hold() const;

  bool is_released() const;
  // False if they are too few to matter, mapped, or released already.
  bool can_release() const;
  // Does nothing unless can_release(). `restore` must not own these bytes.
  void release(Restore restore) const;
  // Gives back the pages of a mapped file.
  void drop_pages() const;

 private:
  int64_t size_;
  Origin origin_;
  // Until the release, `resident_` alone is set. `restore_` never changes after it.
  mutable Held resident_;
  mutable std::weak_ptr<const std::byte> in_use_;
  mutable std::unique_ptr<const Restore> restore_;
};

// Gives the pages that lie wholly inside a range back to the system. Anonymous ones then read as zeros.
void discard_pages(const std::byte* start, int64_t size);

}  // namespace marquet
