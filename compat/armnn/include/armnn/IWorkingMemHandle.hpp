#pragma once

#include "armnn/Types.hpp"

namespace armnn {
namespace experimental {

// It only names a network: Marquet gives each concurrent run its own working memory.
class IWorkingMemHandle {
 public:
  explicit IWorkingMemHandle(NetworkId network) : network_(network) {}
  NetworkId GetNetworkId() const { return network_; }

 private:
  NetworkId network_;
};

}  // namespace experimental

using experimental::IWorkingMemHandle;

}  // namespace armnn
