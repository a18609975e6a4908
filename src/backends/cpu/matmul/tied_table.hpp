#pragma once

// A language model often has one matrix as its table of embeddings and as the weights of its last product.
// Gather then reads rows from the product's packing, so that the source can be released.

#include "backends/cpu/matmul/multiplier.hpp"

namespace marquet::cpu {

// The multiplier of an open MatMul whose columns are this constant's slices along `axis`, and which can read
// them back as `wanted`. Null if there is none.
MultiplierPtr tied_multiplier(Lowering& lowering, const Target& target, ValueId table, int axis,
                              DType wanted);

}  // namespace marquet::cpu
