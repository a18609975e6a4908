#pragma once

// The resolved geometry of an Attention or JoinedAttention node.

#include "ops/op.hpp"

namespace marquet {

enum AttentionInput : uint8_t {
  kAttentionQuery,
  kAttentionKey,
  kAttentionValue,
  kAttentionMask,
  kAttentionPastKey,
  kAttentionPastValue,
  kAttentionKeyCounts,  // nonpad_kv_seqlen
};

// Sizes may be kUnknown. Query head h uses key and value head h / (query_heads / key_heads).
struct AttentionShape {
  int64_t batch = 1;
  int64_t query_heads = 1;
  int64_t key_heads = 1;
  int64_t queries = 1;
  int64_t keys = 1;  // New ones, which follow the past ones.
  int64_t past = 0;
  int64_t head_size = 1;
  int64_t value_size = 1;
  // Q, K, V and Y are batch x sequence x (heads * size), not batch x heads x sequence x size as caches are.
  bool packed = false;
  bool causal = false;  // Query i sees the keys up to past + i.
  // These two are a JoinedAttention's alone.
  bool ends_at_counts = false;  // In place of `past`, query i is level with key count - queries + i.
  int64_t left_window = -1;     // If not negative, it sees no key further than this before that one.
  double scale = 1;
  double softcap = 0;  // 0 for none.

  int64_t total() const { return past == kUnknown || keys == kUnknown ? kUnknown : past + keys; }
};

// The operands have known ranks, and `past_key` is empty when there is none. Neither allocates.
AttentionShape attention_shape_of(const Graph& graph, const Node& node);
AttentionShape attention_shape_of(const Node& node, std::span<const int64_t> query,
                                  std::span<const int64_t> key, std::span<const int64_t> value,
                                  std::span<const int64_t> past_key);

// The outputs of a float32 or float16 Attention that has past keys or present ones, from a Concat for the
// keys, another for the values, and a JoinedAttention. The planner can then append to a cache where it lies.
// None for another node.
// `window` has further attributes for the JoinedAttention, and with any the node needs no cache.
std::vector<ValueId> build_joined_attention(GraphBuilder& builder, const Node& node,
                                            const Attributes& window = {});

struct KeyWindow {
  int64_t left = -1;  // Negative for no bound.
  int64_t right = -1;
  bool holds_past = false;  // Whether the keys start with the past ones already.
};
// The mask of an Attention with these inputs, less the keys that lie further before or after a query. Without
// past keys, any counts say where the queries end.
ValueId build_windowed_mask(GraphBuilder& builder, std::span<const ValueId> inputs, KeyWindow window);

}  // namespace marquet
