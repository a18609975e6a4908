#pragma once

#include <cstddef>
#include <cstdint>

namespace marquet {

// memcpy, for runs that may be long. Past about 2 KiB, the C library uses a string instruction that AMD's
// cores run ten times as slowly if the target is just ahead of the source within its page. Large arrays from
// malloc and our own aligned ones often lie so, and are then copied in shorter pieces.
[[gnu::always_inline]] inline void copy_bytes(void* to, const void* from, size_t bytes) {
  constexpr size_t kPiece = 2048;
  const uintptr_t lead = (reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from)) % 4096;
  const size_t most = bytes > kPiece && lead > 0 && lead < 32 ? kPiece : bytes;
  for (size_t done = 0; done < bytes; done += most) {
    __builtin_memcpy(static_cast<std::byte*>(to) + done, static_cast<const std::byte*>(from) + done,
                     bytes - done < most ? bytes - done : most);
  }
}

}  // namespace marquet
