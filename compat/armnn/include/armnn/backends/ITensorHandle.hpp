#pragma once

#include "armnn/MemorySources.hpp"
#include "armnn/Tensor.hpp"
#include "armnn/utility/IgnoreUnused.hpp"

namespace armnn {

// A tensor as the debug callback sees it: a row-major copy that lasts until the callback returns.
class MARQUET_ARMNN_API ITensorHandle {
 public:
  virtual void* Map(bool blocking = true) const = 0;
  void Unmap() const {}
  ITensorHandle* GetParent() const { return nullptr; }
  MemorySourceFlags GetImportFlags() const { return 0; }
  virtual void CopyOutTo(void* memory) const = 0;
  virtual TensorShape GetShape() const = 0;
  // In bytes.
  virtual TensorShape GetStrides() const = 0;

 protected:
  ~ITensorHandle() = default;
};

}  // namespace armnn
