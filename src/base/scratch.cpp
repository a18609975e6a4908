#include "base/scratch.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "base/message.hpp"

namespace marquet {

void* Scratch::take_bytes(int64_t bytes) {
  if (used_ == chunks_.size()) chunks_.emplace_back();
  Chunk& chunk = chunks_[used_];
  if (!chunk.memory || chunk.bytes < bytes) {
    if (bytes - chunk.bytes > limit_ - held_) {
      fail(Fault::kLimit, "{} bytes of working memory would pass the memory_bytes limit of {}", bytes,
           limit_);
    }
    chunk.memory = allocate_aligned(bytes);
    held_ += bytes - chunk.bytes;
    chunk.bytes = bytes;
  }
  ++used_;
  return chunk.memory.get();
}

std::shared_ptr<void> allocate_aligned(int64_t bytes) {
  // Aligning by hand is several times quicker than the C library's aligned allocation.
  constexpr size_t kLine = 64;
  size_t room = static_cast<size_t>(bytes) + kLine;
  const auto chunk = std::make_shared_for_overwrite<std::byte[]>(room);
  void* start = chunk.get();
  return {chunk, std::align(kLine, bytes, start, room)};
}

std::shared_ptr<void> allocate_at_boundary(int64_t bytes, int64_t alignment) {
  size_t room = checked_add(bytes, alignment);
  std::shared_ptr<void> chunk = allocate_aligned(static_cast<int64_t>(room));
  void* start = chunk.get();
  return {chunk, std::align(alignment, bytes, start, room)};
}

std::shared_ptr<void> allocate_large(int64_t bytes, int64_t alignment) {
  constexpr int64_t kHugePage = 2 << 20;
  if (bytes < kHugePage) return allocate_at_boundary(bytes, alignment);
  std::shared_ptr<void> memory = allocate_at_boundary(bytes, std::max(alignment, kHugePage));
  madvise(memory.get(), bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return memory;
}

}  // namespace marquet
