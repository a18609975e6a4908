// What a backend can do. One that this machine lacks has no capabilities.
#pragma once

#include <string>

#include "armnn/BackendOptions.hpp"
#include "armnn/ILayerSupport.hpp"
#include "armnn/Optional.hpp"
#include "armnn/Types.hpp"

namespace armnn {

MARQUET_ARMNN_API Optional<const BackendOptions::BackendOption> GetCapability(
    const std::string& name, const BackendCapabilities& capabilities);
MARQUET_ARMNN_API Optional<const BackendOptions::BackendOption> GetCapability(const std::string& name,
                                                                              const BackendId& backend);

// Whether it is listed, with any value. `among` is a backend's id or a list of capabilities.
template <class Among>
bool HasCapability(const std::string& name, const Among& among) {
  return GetCapability(name, among).has_value();
}

template <class Among>
bool HasMatchingCapability(const BackendOptions::BackendOption& wanted, const Among& among) {
  const auto found = GetCapability(wanted.GetName(), among);
  return found && found.value().GetValue() == wanted.GetValue();
}

template <class Among>
bool HasCapability(const BackendOptions::BackendOption& wanted, const Among& among) {
  return HasMatchingCapability(wanted, among);
}

inline bool IsCapabilitySupported(const BackendId& backend, BackendCapability capability) {
  const char* name = capability == BackendCapability::NonConstWeights ? "NonConstWeights" : "AsyncExecution";
  return HasMatchingCapability({name, true}, backend);
}

// How many descriptors the backend takes as CachedFileDescriptor.
MARQUET_ARMNN_API unsigned int GetNumberOfCacheFiles(const BackendId& backend);

}  // namespace armnn
