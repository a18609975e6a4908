#pragma once

#include <memory>
#include <span>
#include <string>

#include "graph/constant.hpp"

namespace marquet {

class FileParts;

// The content of a file, or a copy of a caller's bytes. They start on a 64-byte boundary.
struct FileBytes {
  std::span<const std::byte> bytes;  // What has become a constant must be read through that.
  std::shared_ptr<const void> owner;
  std::string path;                    // Empty for a caller's bytes.
  std::shared_ptr<FileParts> parts{};  // Null for a mapped file.

  static constexpr size_t kStartBytes = 512;
  using StartCheck = void(const std::string& path, std::span<const std::byte> start);

  // These throw InvalidModel, naming the file, unless it is a regular file that can be read.
  //
  // The result no longer depends on the file, which must not change meanwhile. `check_start` sees its first
  // kStartBytes before memory is taken for the rest.
  static FileBytes read(const std::string& path, int64_t most_bytes, int threads,
                        StartCheck* check_start = nullptr);
  // The result shows whatever is later written to the file, and a page that is cut off raises SIGBUS.
  static FileBytes map(const std::string& path);

  static FileBytes copy(std::span<const std::byte> bytes);

  // A constant on a part of the bytes, in which elements narrower than a byte are packed. Only a small one
  // is a copy. Throws unless the part's size matches the shape.
  ConstantPtr constant(std::span<const std::byte> part, DType dtype, Shape shape) const;
  // Ends the first import. From then on, the bytes may be used by several threads.
  void seal() const;
  // Of all the bytes, released ones included.
  size_t hash() const;
};

// The size of these elements in a file.
int64_t stored_size(DType dtype, const Shape& shape);

}  // namespace marquet
