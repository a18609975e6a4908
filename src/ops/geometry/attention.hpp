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
std::vector<ValueId> build_joined_attention(GraphBuilder& builder, const Node& node);

}  // namespace marquet
