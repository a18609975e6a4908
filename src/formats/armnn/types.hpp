#pragma once

// Arm NN's tensor types as the graph's.

#include "formats/armnn/network.hpp"
#include "graph/type.hpp"

namespace marquet::armnn {

DType dtype_of(ElementType type);
// All integers of 8 and 16 bits are quantised, and no others: a bias's scale follows from its layer.
TensorType type_of(const Info& info);

}  // namespace marquet::armnn
