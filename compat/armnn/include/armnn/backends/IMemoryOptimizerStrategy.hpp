// For applications that define a strategy. Marquet plans its own arenas, and calls none.
#pragma once

#include <string>
#include <vector>

#include "armnn/Types.hpp"

namespace armnn {

struct MemBlock {
  MemBlock(unsigned int first_use, unsigned int last_use, size_t bytes, size_t offset, unsigned int index)
      : m_StartOfLife(first_use), m_EndOfLife(last_use), m_MemSize(bytes), m_Offset(offset), m_Index(index) {}

  unsigned int m_StartOfLife;
  unsigned int m_EndOfLife;
  size_t m_MemSize;
  size_t m_Offset;
  unsigned int m_Index;
};

struct MemBin {
  std::vector<MemBlock> m_MemBlocks;
  size_t m_MemSize;
};

class MARQUET_ARMNN_API IMemoryOptimizerStrategy {
 public:
  virtual ~IMemoryOptimizerStrategy() = default;
  virtual std::string GetName() const = 0;
  virtual MemBlockStrategyType GetMemBlockStrategyType() const = 0;
  virtual std::vector<MemBin> Optimize(std::vector<MemBlock>& blocks) = 0;
};

}  // namespace armnn
