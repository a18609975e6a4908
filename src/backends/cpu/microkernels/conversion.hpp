#pragma once

// Functions that change the element type. Each is null for types that it lacks, on all instruction sets
// alike.

#include "backends/cpu/microkernels/typed.hpp"

namespace marquet::cpu {

struct ConversionKernels {
  Isa isa;
  const TypedFunction* (*cast)(DType from, DType to);
  // Of x, a scale and a zero point. The scale is float32, and so is the zero point unless it is int32.
  const TypedFunction* (*quantize)(DType stored);
  const TypedFunction* (*dequantize)(DType stored);
};

const ConversionKernels& conversion_kernels(Isa cap);

}  // namespace marquet::cpu
