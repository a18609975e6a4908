#pragma once

// A step whose operands are attention's matrices, in any batch shape.

#include <functional>

#include "backends/cpu/attention/attender.hpp"
#include "backends/cpu/common/moves.hpp"

namespace marquet::cpu {

// All of such a step that holds for a size class.
struct Attention {
  // Where one of the step's operands keeps the matrices for each index of the batch.
  struct Matrices {
    int operand = -1;
    int64_t element_bytes = sizeof(float);
    std::vector<Along> batch{};
    Along member{};
    Along row{};
    Along column{};
  };

  Attention(const Target& target, std::vector<ScoreOp> ops)
      : method(target, std::move(ops)), roles(AttentionHead::kMasks + method.ops.size()) {}

  AttentionMethod method;
  std::vector<Matrices> roles;  // As in AttentionHead.
  // One int64 for each index of the batch, if there is an operand: the keys that count.
  Matrices key_counts;
  bool ends_at_counts = false;  // Whether the queries are level with the last of those.
};

struct AttentionSizes {
  Dims batch{};  // Of the keys' heads, which `problem` doesn't count yet.
  AttentionProblem problem{};
};

// None for shapes that the Attention doesn't serve.
using MeasureAttention = std::function<std::optional<AttentionSizes>(const Shapes&)>;

// Completes the step with a kernel for this, and adds it.
bool add_attention(Lowering& lowering, Step step, Attention attention, MeasureAttention measure);

}  // namespace marquet::cpu
