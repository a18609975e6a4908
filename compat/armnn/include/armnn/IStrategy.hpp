#pragma once

#include <vector>

#include "armnn/Descriptors.hpp"

namespace armnn {

class IConnectableLayer;

// Is shown each layer of a network, after those that it reads from.
class MARQUET_ARMNN_API IStrategy {
 public:
  // `constants` are the tensors that the layer holds, and `id` is an input's or output's.
  virtual void ExecuteStrategy(const IConnectableLayer* layer, const BaseDescriptor& descriptor,
                               const std::vector<ConstTensor>& constants, const char* name,
                               LayerBindingId id = 0) = 0;
  virtual void FinishStrategy() {}

 protected:
  virtual ~IStrategy() = default;
};

}  // namespace armnn
