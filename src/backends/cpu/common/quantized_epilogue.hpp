#pragma once

// The nodes after a quantised result that its step can do too.

#include <array>
#include <optional>
#include <vector>

#include "backends/cpu/common/patterns.hpp"
#include "backends/cpu/common/quantization.hpp"

namespace marquet::cpu {

// Takes in the Relu and Clip nodes that keep the chain's quantisation, by narrowing its bounds.
void take_clamps(const Lowering& lowering, Chain& chain, QuantParams& params);

// Elementwise nodes whose 8-bit result depends on one 8-bit value alone, such as x * Sigmoid(x).
struct ByteFunction {
  std::vector<NodeId> nodes;
  ValueId result = kNone;
  std::array<uint8_t, 256> table{};  // From their reference kernels.
};

// The longest one that starts with the node `first` or, given kNone, that leaves no other reader of `source`.
std::optional<ByteFunction> find_byte_function(const Lowering& lowering, ValueId source,
                                               NodeId first = kNone);

}  // namespace marquet::cpu
