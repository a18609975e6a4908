#pragma once

// What a product's step does to its quantised result.

#include <optional>
#include <vector>

#include "backend_api/groups.hpp"
#include "backends/cpu/common/quantization.hpp"

namespace marquet::cpu {

struct QuantizedEpilogue {
  // Of the product's own result, with any clamp as its bounds. If it is float32 or int32, the rest is empty.
  QuantParams params;
  std::optional<ByteArithmetic> sum{};  // With a residual.
  std::vector<uint8_t> table{};

  // Does the sum and the table in place.
  void apply(const QuantizeKernels& kernels, Rows<uint8_t> result, Rows<const uint8_t> residual,
             Extent extent) const;
};

// Cuts from the group what it can't do. None if no kernel can store the product's result.
std::optional<QuantizedEpilogue> take_quantized_epilogue(const Lowering& lowering, ProductGroup& group);

}  // namespace marquet::cpu
