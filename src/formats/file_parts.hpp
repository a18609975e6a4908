#pragma once

#include <map>
#include <memory>
#include <span>

#include "graph/stored_bytes.hpp"

namespace marquet {

// Hands the large tensors in a file's copy to their constants, each of which gives its pages back when it is
// released. Those bytes can then be read only through this.
//
// Tensors may share or overlap their ranges, and a file may be imported again after it has run. So each
// range has one owner, which equal requests share, and all else that is asked for is copied.
class FileParts {
 public:
  explicit FileParts(std::shared_ptr<const void> memory) : memory_(std::move(memory)) {}

  std::shared_ptr<const StoredBytes> take(std::span<const std::byte> range);
  // Makes the owner that `take` would, if it would, and copies nothing.
  void reserve(std::span<const std::byte> range);
  // The range's bytes as they were read from the file.
  StoredBytes::Held hold(std::span<const std::byte> range) const;
  // Makes no more owners, and is thread-safe from then on.
  void seal() { sealed_ = true; }

 private:
  using Owners = std::map<const std::byte*, std::shared_ptr<const StoredBytes>>;

  // The first owner whose range ends after this address.
  Owners::const_iterator first_after(const std::byte* address) const;
  StoredBytes::Held copy(std::span<const std::byte> range) const;
  StoredBytes::Held copy_small(std::span<const std::byte> range);

  std::shared_ptr<const void> memory_;
  Owners owners_;                // By where they start.
  std::shared_ptr<void> block_;  // Small copies lie side by side in it.
  std::span<std::byte> room_;
  bool sealed_ = false;
};

}  // namespace marquet
