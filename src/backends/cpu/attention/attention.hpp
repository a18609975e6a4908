#pragma once

// softmax(scores of queries against keys) times values, for a few queries at a time, so that the scores never
// leave the cache.

#include <functional>
#include <optional>
#include <vector>

#include "backend_api/groups.hpp"
#include "backends/cpu/common/moves.hpp"

namespace marquet::cpu {

// A kernel has room for the strides of this many masks. Exporters write up to half as many operations.
inline constexpr size_t kMostScoreOps = 12;

// All of an attention step that holds for a size class.
struct Attention {
  // Where one of the step's operands keeps the matrix for each index of the batch.
  struct Matrices {
    int operand = -1;
    std::vector<Along> batch{};
    Along row{};
    Along column{};
  };

  // A ScoreOp, with its mask as an operand.
  struct Modifier {
    ScoreOp::Kind kind = ScoreOp::Kind::kScale;
    float number = 1;
    Matrices mask{};  // Queries by keys: floats to add, or else bools.
  };

  // Masks and all but the keys have contiguous rows.
  Matrices query;  // Queries by depth.
  Matrices key;    // Depth by keys.
  Matrices value;  // Keys by width.
  Matrices result;
  std::vector<Modifier> modifiers;
  // One int64 for each matrix, if there is an operand: the keys that count.
  Matrices key_counts;
  // Whether a query whose keys are all masked gives zeros, and not NaN.
  bool zeroes_fully_masked_rows = false;
  // Whether weights that would be NaN for any reason are zero instead.
  bool zeroes_nan = false;
};

struct AttentionSizes {
  Dims batch{};
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t depth = 1;
  int64_t width = 1;  // Of a value.
  // Query i sees no key after `causal_offset + i`.
  std::optional<int64_t> causal_offset{};
};

// None for shapes that the Attention doesn't serve.
using MeasureAttention = std::function<std::optional<AttentionSizes>(const Shapes&)>;

// Completes the step with a kernel for this, and adds it.
bool add_attention(Lowering& lowering, const Target& target, Step step, Attention attention,
                   MeasureAttention measure);

}  // namespace marquet::cpu
