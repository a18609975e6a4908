#pragma once

// The block formats of DequantizePacked.

#include "ops/op.hpp"

namespace marquet {

struct BlockFormat {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  void (*decode)(const uint8_t* block, float* y);
};

// Throws unless the node names one that is supported.
const BlockFormat& block_format_of(const Node& node);

}  // namespace marquet
