#pragma once

#include <vector>

#include "marquet/tensor.hpp"

namespace marquet {

// What a sequence or a map holds. A map has its keys, then its values.
struct Members {
  std::vector<Tensor> items;
};

}  // namespace marquet
