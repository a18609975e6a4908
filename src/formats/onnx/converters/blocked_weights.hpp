#pragma once

#include "formats/onnx/converters.hpp"

namespace marquet::onnx {

// Which inputs of a QMoE hold one layer of its experts.
struct ExpertInputs {
  size_t codes;
  size_t scales;
  size_t zero_points;
};

// float32 weights of experts x columns x depth, which stay quantised. Without a block size, each column is a
// block.
ValueId quantized_experts(Call& call, const ExpertInputs& inputs, int64_t bits, int64_t block_size);

}  // namespace marquet::onnx
