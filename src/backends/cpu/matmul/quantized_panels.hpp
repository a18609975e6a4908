#pragma once

// Weights of 8 bits or fewer, packed at their size. One packing serves the float and the int8 kernels, any
// number of rows, and Gather.

#include <memory>

#include "backends/cpu/matmul/multiplier.hpp"
#include "backends/cpu/microkernels/weight_only.hpp"

namespace marquet::cpu {

// All the panels of a matrix, and where each number lies in them.
struct QuantizedPanels {
  QuantizedPanelFormat format{};
  int64_t panel = 0;  // In columns.
  std::shared_ptr<void> memory{};

  // The start of a quantisation block, in the panel that has column `n`.
  uint8_t* block_at(int64_t block, int64_t n) const {
    return static_cast<uint8_t*>(memory.get()) + n / panel * format.panel_bytes + block * format.block_bytes;
  }
  // Codes and zero points are unsigned: the lowest number of their type has been taken off.
  uint32_t code(int64_t k, int64_t n) const;
  uint32_t zero_point(int64_t block, int64_t n) const;
  float scale(int64_t block, int64_t n) const;
  // A column's real numbers.
  void read_column(int64_t n, float* to) const;
};

// Packs them once for each model, and releases their source. Null unless the weights are one matrix of such
// integers, whose scales each serve one column over a run of the depth.
std::shared_ptr<const QuantizedPanels> quantized_panels(Lowering& lowering, const Target& target,
                                                        const WeightMatrices& b);

}  // namespace marquet::cpu
