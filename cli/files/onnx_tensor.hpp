#pragma once

#include <string>
#include <string_view>

#include "marquet/tensor.hpp"

namespace marquet::cli {

struct NamedTensor {
  std::string name;  // May be empty.
  Tensor tensor;
};

// A serialised TensorProto, as in ONNX's test data.
NamedTensor read_onnx_tensor(std::string_view content);

}  // namespace marquet::cli
