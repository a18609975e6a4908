#pragma once

// The inner kernels of products that round their float input to int8 in blocks, and multiply it by the panels
// of weight_only.hpp in integers. The panels' blocks must be a multiple of kShortestRun.

#include "backends/cpu/microkernels/weight_only.hpp"

namespace marquet::cpu {

inline constexpr int64_t kShortestRun = 16;

struct BlockGemmKernels {
  Isa isa;
  int lanes;
  // The size of what `quantize` writes.
  int64_t (*quantized_bytes)(const QuantizedPanelFormat& format, int64_t rows);
  // As ONNX Runtime does: the part of a row that meets one block of weights is scaled so that its largest
  // magnitude is 127, and rounded to nearest even. Blocks of more than 256 are taken in parts. The result
  // serves all weights of this format.
  void (*quantize)(const QuantizedPanelFormat& format, Rows<const float> a, int64_t rows, uint8_t* quantized);
  // Of all the rows that were quantised together.
  void (*multiply)(const QuantizedProduct<const uint8_t*>& product);
};

// Null for a set that has no products of bytes.
const BlockGemmKernels* block_gemm_kernels(Isa cap);

}  // namespace marquet::cpu
