#include "base/os/page_rights.hpp"

#include <cinttypes>
#include <cstdio>
#include <memory>

namespace marquet {

bool pages_are_writable(const void* start, int64_t bytes) {
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(std::fopen("/proc/self/maps", "re"), std::fclose);
  auto next = reinterpret_cast<uintptr_t>(start);
  const uintptr_t end = next + bytes;
  uintptr_t low = 0;
  uintptr_t high = 0;
  char write = 0;
  // The lines are sorted, and start like "7f00-7f80 rw-p".
  // NOLINTNEXTLINE(cert-err34-c): the numbers are the kernel's.
  while (maps &&
         std::fscanf(maps.get(), "%" SCNxPTR "-%" SCNxPTR " %*c%c%*[^\n]", &low, &high, &write) == 3) {
    if (high <= next) continue;
    if (low > next || write != 'w') return false;
    if (high >= end) return true;
    next = high;
  }
  return false;
}

}  // namespace marquet
