#pragma once

// The program's readers compile this too, so it uses nothing of the library's but text/ and the public
// headers.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace marquet {

// A zip archive in memory, which may follow other bytes. Damage throws InvalidModel, and a member that can't
// be unpacked here throws Unsupported.
class ZipArchive {
 public:
  struct Entry {
    std::string name;
    uint64_t size = 0;  // Trust it only after `open`.
    // Where minizip finds it again.
    uint64_t position = 0;
    uint64_t number = 0;
  };

  // The bytes must outlive it. `poll` is called now and then in long work, and may throw.
  explicit ZipArchive(std::span<const std::byte> bytes, void (*poll)() = [] {});
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;

  // Its files, without its folders.
  const std::vector<Entry>& entries() const { return entries_; }
  // Checks that the entry can be unpacked, and that the archive could hold its size.
  void open(const Entry& entry);
  // The start of the entry that was just opened. If that is all of it, its checksum must be right.
  void read(const Entry& entry, std::span<std::byte> target);

  // What minizip reads from.
  struct Cursor {
    std::span<const std::byte> bytes;
    uint64_t offset = 0;
  };

 private:
  Cursor cursor_;
  void (*poll_)();
  std::unique_ptr<void, int (*)(void*)> handle_;
  std::vector<Entry> entries_;
};

}  // namespace marquet
