#pragma once

// softmax(scores of queries against keys) times values, for a few queries at a time, so that the scores never
// leave the cache.

#include <vector>

#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/reduction.hpp"
#include "backends/cpu/common/moves.hpp"

namespace marquet::cpu {

struct Attention {
  // Where one of the step's operands keeps the matrix for each index of the batch.
  struct Matrices {
    int operand = -1;
    std::vector<Along> batch{};
    Along row{};
    Along column{};
  };

  // Something that is done to each row of scores before the softmax.
  struct Stage {
    enum class Kind : uint8_t {
      kScale,
      kAdd,
      kTanh,
      kKeepWhere,  // The others become `number`.
      kFillWhere,
    };
    Kind kind = Kind::kScale;
    float number = 1;
    Matrices mask{};  // Queries by keys: floats to add, or else bools.
  };

  Dims batch;
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t depth = 1;
  int64_t width = 1;  // Of a value.
  // Masks and all but the keys have contiguous rows.
  Matrices query;  // Queries by depth.
  Matrices key;    // Depth by keys.
  Matrices value;  // Keys by width.
  Matrices result;
  std::vector<Stage> stages;
  // Query i sees no key after `causal_offset + i`.
  std::optional<int64_t> causal_offset;
  // One int64 for each matrix, if there is an operand: the keys that count.
  Matrices key_counts;
  // Whether a query whose keys are all masked gives zeros, and not NaN.
  bool zeroes_blind = false;
  // Whether weights that would be NaN for any reason are zero instead.
  bool zeroes_nan = false;
};

// Completes the step with a kernel for this, and adds it.
bool add_attention(Lowering& lowering, const Target& target, Step step, Attention attention);

}  // namespace marquet::cpu
