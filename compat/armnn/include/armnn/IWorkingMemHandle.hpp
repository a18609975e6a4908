#pragma once

#include "armnn/Types.hpp"

namespace armnn {
namespace experimental {

// It only names a network: Marquet gives each concurrent run its own working memory.
class IWorkingMemHandle {
 public:
  explicit IWorkingMemHandle(NetworkId network) : network_(network) {}
  NetworkId GetNetworkId() const { return network_; }

  // A run needs neither call, and they move no memory.
  void Allocate() { is_allocated_ = true; }
  void Free() { is_allocated_ = false; }
  bool IsAllocated() const { return is_allocated_; }

 private:
  NetworkId network_;
  bool is_allocated_ = false;
};

}  // namespace experimental

using namespace experimental;

}  // namespace armnn
