#pragma once

#include <type_traits>

#include "armnn/Types.hpp"

namespace armnn {

using MemorySourceFlags = unsigned int;

template <class T>
using IsMemorySource = std::is_same<T, MemorySource>;

inline MemorySourceFlags Combine(MemorySource source) { return static_cast<MemorySourceFlags>(source); }

template <class... Rest>
MemorySourceFlags Combine(MemorySource first, MemorySource second, Rest... rest) {
  return Combine(first) | Combine(second, rest...);
}

inline bool CheckFlag(MemorySourceFlags flags, MemorySource source) { return (flags & Combine(source)) != 0; }

}  // namespace armnn
