#pragma once

#include <cstddef>
#include <memory>

#include "armnn/MemorySources.hpp"
#include "armnn/utility/IgnoreUnused.hpp"

namespace armnn {

// What an application takes from one serves as inputs and outputs, like any memory. Weights and working
// memory don't come from it.
class MARQUET_ARMNN_API ICustomAllocator {
 public:
  virtual ~ICustomAllocator() = default;
  virtual void* allocate(size_t bytes, size_t alignment) = 0;
  virtual void free(void* memory) = 0;
  virtual MemorySource GetMemorySourceType() = 0;
  virtual void* GetMemoryRegionAtOffset(void* /*memory*/, size_t /*offset*/, size_t /*alignment*/ = 0) {
    throw Exception("this allocator has no GetMemoryRegionAtOffset");
  }
};

}  // namespace armnn
