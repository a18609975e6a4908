#pragma once

#include "backends/cpu/matmul/multiplier.hpp"

namespace marquet::cpu {

// Multiplies halves, for a constant b and a target that has float16 kernels. a and c are float16 or float32,
// and a c of float16 has no residuals.
MultiplierPtr half_multiplier(Lowering& lowering, const Target& target, const WeightMatrices& b, DType a,
                              DType c);

}  // namespace marquet::cpu
