#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/file_bytes.hpp"

namespace marquet {

// A zip archive in memory, which may follow other bytes. Damage throws InvalidModel.
class ZipArchive {
 public:
  struct Entry {
    std::string name;
    uint64_t size = 0;
    // Where minizip finds it again.
    uint64_t position = 0;
    uint64_t number = 0;
  };

  // The bytes must outlive it.
  explicit ZipArchive(std::span<const std::byte> bytes);
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;

  // Its files, without its folders.
  const std::vector<Entry>& entries() const { return entries_; }
  // The first FileBytes::kStartBytes.
  std::vector<std::byte> start_of(const Entry& entry);
  // Takes the entry's size from `allowance`, and throws LimitExceeded if that is too small.
  FileBytes extract(const Entry& entry, int64_t& allowance);

  // What minizip reads from.
  struct Cursor {
    std::span<const std::byte> bytes;
    uint64_t offset = 0;
  };

 private:
  void open(const Entry& entry);
  void read(const Entry& entry, std::span<std::byte> target);

  Cursor cursor_;
  std::unique_ptr<void, int (*)(void*)> handle_;
  std::vector<Entry> entries_;
};

}  // namespace marquet
