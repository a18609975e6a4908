#pragma once

// What GemmKernels has in other form when it multiplies bfloat16. A word holds two neighbours in depth, the
// first in its low half.

#include "backends/cpu/microkernels/gemm.hpp"

namespace marquet::cpu {

struct HalfKernels {
  Isa isa;
  decltype(GemmKernels::multiply_panel) multiply_panel;
  decltype(GemmKernels::stage) stage;
  // Makes a float32 panel, with an even number of rows, into one of words.
  void (*pair_rows)(const float* panel, int64_t rows, int64_t width, float* words);
};

const HalfKernels* half_kernels(Isa cap);

}  // namespace marquet::cpu
