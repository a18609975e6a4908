#include "base/os/page_rights.hpp"

#include <cstdio>
#include <cstdlib>
#include <memory>

namespace marquet {

bool pages_are_writable(const void* start, int64_t bytes) {
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(std::fopen("/proc/self/maps", "re"), std::fclose);
  auto next = reinterpret_cast<uintptr_t>(start);
  const uintptr_t end = next + bytes;
  // The lines are sorted, and start like "7f00-7f80 rw-p".
  char range[64];
  char rights[8];
  while (maps && std::fscanf(maps.get(), "%63s %7s%*[^\n]", range, rights) == 2) {
    constexpr int kHexadecimal = 16;
    char* dash = nullptr;
    const uintptr_t low = std::strtoull(range, &dash, kHexadecimal);
    const uintptr_t high = std::strtoull(dash + 1, nullptr, kHexadecimal);
    if (high <= next) continue;
    if (low > next || rights[1] != 'w') return false;
    if (high >= end) return true;
    next = high;
  }
  return false;
}

}  // namespace marquet
