#include "base/os/huge_pages.hpp"

#include <sys/mman.h>

#include <memory>

namespace marquet {

void prefer_huge_pages(void* start, size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  if (std::align(kHugePage, kHugePage, start, bytes) != nullptr)
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace marquet
