#pragma once

// Multipliers whose operands are all of one type: float64, or integers of 32 or 64 bits. They add a block's
// `addend`, and do nothing else of an epilogue.

#include "backends/cpu/matmul/multiplier.hpp"

namespace marquet::cpu {

bool has_typed_multipliers(DType dtype);

// Packs a constant b once, and a computed one on each run.
MultiplierPtr typed_multiplier(Lowering& lowering, const Target& target, const WeightMatrices& b);
// Reads b where it lies, which suits few rows and batches of small matrices. It takes float32 too.
MultiplierPtr in_place_multiplier(const Target& target, DType dtype);

}  // namespace marquet::cpu
