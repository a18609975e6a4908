#pragma once

// Float weights that are packed in 16 bits without a loss. Besides those that a file stores so, they are the
// float32 ones of a model that was published as float16 or bfloat16, as most language models are. A product
// of few rows takes as long as it takes to read its weights, so that halves its time and keeps every bit.

#include <memory>

#include "backends/cpu/matmul/multiplier.hpp"

namespace marquet::cpu {

struct ShortWeights {
  Encoding encoding = Encoding::kPlain;  // kPlain if 16 bits can't hold them, and there are no panels.
  std::shared_ptr<const uint16_t> panels{};
};

// In the order in which `pack` leaves floats.
ShortWeights pack_short_weights(Lowering& lowering, const GemmKernels& kernels, const WeightMatrices& b,
                                Threads threads);

// Of a float32 constant: its own, if that has 16 bits, or else one that holds all its numbers exactly, or
// kPlain.
Encoding shortest_encoding(const Constant& constant, const GemmKernels& kernels, Threads threads);

}  // namespace marquet::cpu
