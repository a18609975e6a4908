#pragma once

// The parts of lower_quantized. See docs/quantisation.md.

#include "backends/cpu/common/lowering.hpp"

namespace marquet::cpu {

// Requantize and the elementwise operators.
Lowerer lower_quantized_elementwise;
Lowerer lower_dynamic_quantize;
Lowerer lower_quantized_pool;
Lowerer lower_quantized_reduction;
Lowerer lower_quantized_softmax;
Lowerer lower_quantized_argmax;
Lowerer lower_quantized_resize;
Lowerer lower_integer_lstm;
Lowerer lower_tabulated;

}  // namespace marquet::cpu
