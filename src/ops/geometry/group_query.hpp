#pragma once

// The resolved geometry of a GroupQueryAttention node.

#include <algorithm>

#include "ops/op.hpp"

namespace marquet {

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
  kGroupInputs,
};

// The axis of a cache along which its tokens lie.
inline constexpr int kCacheAxis = 2;

struct GroupQueryOptions {
  explicit GroupQueryOptions(const Node& node);

  int64_t query_heads;
  int64_t key_heads;
  int64_t window;  // How many keys a query sees, its own among them. Negative for all.
  bool causal;
  bool slides;
  bool interleaved;
  double softcap;  // 0 for none.
};

double group_query_scale(const Node& node, int64_t head_size);

// One run's sizes along the sequence.
struct GroupQueryLengths {
  int64_t queries = 0;
  int64_t new_keys = 0;  // As many as the queries, or none.
  int64_t past_rows = 0;
  int64_t present_rows = 0;
  int64_t bias_columns = INT64_MAX;
};

// What a run does for one batch entry.
struct CacheStep {
  // `length` is the entry's after the step. Throws InvalidInput for numbers that don't fit the sizes.
  CacheStep(const GroupQueryOptions& options, const GroupQueryLengths& lengths, int64_t length,
            const int64_t* query_count);

  int64_t held() const { return kept + written; }

  int64_t start;    // The position of the first query.
  int64_t queries;  // Those that are computed. Later ones give zeros.
  // The keys in play are the past's first `kept` rows and then `written` new ones. The first of them has the
  // position `origin`, and the present lacks the first `evicted`.
  int64_t kept;
  int64_t written;
  int64_t origin;
  int64_t evicted;
};

// Throws InvalidInput unless a table of rotations has this row.
void check_position(int64_t position, int64_t table_rows);

// The past cache of which this output is the present one. kNone if there is none.
inline ValueId updated_value(const Node& node, ValueId output) {
  if (output == node.outputs[0]) return kNone;
  return node.input(output == node.outputs[1] ? kGroupPastKey : kGroupPastValue);
}

// The same outputs from Attention with a mask, for a cache that doesn't slide. None otherwise.
std::vector<ValueId> decompose_group_query(GraphBuilder& builder, const Node& node);

}  // namespace marquet
