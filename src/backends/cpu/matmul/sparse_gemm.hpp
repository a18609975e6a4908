#pragma once

// After a Relu, half or more of a layer's inputs are zeros. A block of a product that has enough of them
// skips their multiply-adds, on the same packed weights as any other.

#include "backends/cpu/matmul/gemm.hpp"

namespace marquet::cpu {

// Does the block, if a sample of its rows shows that skipping zeros is quicker. Otherwise it writes nothing.
bool multiply_if_sparse(const GemmKernels& kernels, const BlockProduct& block);

}  // namespace marquet::cpu
