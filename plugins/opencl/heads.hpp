#pragma once

// What attention, rotary embedding and caches share.

#include "kernels/attention.h"
#include "lowering.hpp"

namespace opencl {

// How a kernel sees an operand: each of its axes is a multiple of one of the operand's, or repeats.
class Axes {
 public:
  struct Axis {
    int from = -1;  // Negative to repeat.
    int64_t times = 1;
  };

  Axes() = default;
  explicit Axes(std::vector<Axis> axes) : axes_(std::move(axes)) {}
  // The operand on the last of this many axes, repeating where its size is 1.
  static Axes broadcast(Value value, size_t rank, bool transposed = false);
  // As batch, heads, tokens and elements. With three axes, it has its heads side by side on the last.
  static Axes by_head(Value value, int64_t heads);

  Sizes strides(const int64_t* given) const;

 private:
  std::vector<Axis> axes_;
};

// The shape that goes with Axes::by_head().
Sizes shape_by_head(Value value, int64_t heads);

// Throws unless the value is absent, float32 or float16.
void need_floats(Value value);
// Throws for a known size that the kernels of attention don't take.
void need_head_size(int64_t size);

// An attention, with its operands in the slots where attention.cl has them.
struct AttentionProblem {
  // Throws if there are too many, or too many masks. A mask broadcasts to the scores.
  void add_op(int kind, float number, Value mask = nullptr);

  Attention parameters{};  // All but the nests, the strides, the formats and the parts.
  // The heads of the queries, masks and result. Neighbours on the last axis share keys and values, whose
  // heads have shapes of their own.
  Sizes batch{};
  Sizes key_batch{};
  Sizes value_batch{};
  std::array<Value, kSlots> values{};  // The inputs.
  std::array<Axes, kSlots> axes{};     // Each slot's batch axes, rows and columns.
  std::string complaint{};
};

void add_attention(Step& step, AttentionProblem problem);

// The inputs of Attention and JoinedAttention.
enum AttentionInput : uint8_t {
  kAttentionQuery,
  kAttentionKey,
  kAttentionValue,
  kAttentionMask,
  kAttentionPastKey,
  kAttentionPastValue,
  kAttentionKeyCounts,
};

// The inputs of GroupQueryAttention.
enum GroupQueryInput : uint8_t {
  kGroupQuery,
  kGroupKey,
  kGroupValue,
  kGroupLengths,
  kGroupTotal,
  kGroupPastKey,
  kGroupPastValue,
  kGroupCosines,
  kGroupSines,
  kGroupPositions,
  kGroupBias,
  kGroupSinks,
  kGroupQueryCounts,
};

// Adds a step for one of a GroupQueryAttention's first three inputs: it rotates the queries into a temporary,
// or writes the present keys or values. Returns the result, or what stands for it if there is nothing to do.
Value add_group_query_tokens(const Step& owner, GroupQueryInput input, int64_t most_length);

}  // namespace opencl
