#include "base/os/zero_pages.hpp"

#include <sys/mman.h>

#include <new>

namespace marquet {

std::shared_ptr<void> reserve_zero_pages(int64_t bytes) {
  void* start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  // A huge page would be mostly unused.
  madvise(start, bytes, MADV_NOHUGEPAGE);
  return {start, [bytes](void* pages) { munmap(pages, bytes); }};
}

}  // namespace marquet
