#pragma once

#include "armnn/BackendId.hpp"
#include "armnn/Exceptions.hpp"

namespace armnn {

// The built-in backends and bundled plugins that work on this machine. A runtime's device spec also has the
// plugins from its dynamic backend path.
class MARQUET_ARMNN_API BackendRegistry {
 public:
  BackendIdSet GetBackendIds() const;
  std::string GetBackendIdsAsString() const;
  bool IsBackendRegistered(const BackendId& id) const {
    return id.IsCpuAcc() || id.IsCpuRef() || GetBackendIds().count(id) != 0;
  }
  size_t Size() const { return GetBackendIds().size(); }
};

MARQUET_ARMNN_API BackendRegistry& BackendRegistryInstance();

}  // namespace armnn
