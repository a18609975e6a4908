#include "ops/geometry/group_query.hpp"

#include <cmath>

namespace marquet {
namespace {

// How many of `tokens` a sliding cache holds. When it is full, it drops all that the next window lacks.
int64_t resident(int64_t tokens, int64_t rows, int64_t window) {
  return tokens <= rows ? tokens : window + (tokens - rows - 1) % (rows - window + 1);
}

}  // namespace

GroupQueryOptions::GroupQueryOptions(const Node& node)
    : query_heads(node.integer("num_heads")),
      key_heads(node.integer("kv_num_heads")),
      window(node.integer("window")),
      causal(node.integer("causal") != 0),
      slides(node.integer("sliding_cache") != 0),
      interleaved(node.integer("interleaved") != 0),
      softcap(std::max(node.real("softcap"), 0.0)) {}

double group_query_scale(const Node& node, int64_t head_size) {
  const double scale = node.real("scale");
  return scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(head_size));
}

CacheStep::CacheStep(const GroupQueryOptions& options, const GroupQueryLengths& lengths, int64_t length,
                     const int64_t* query_count) {
  if (length < 1 || length > INT32_MAX || (!options.slides && length > lengths.present_rows)) {
    fail(Fault::kInvalidInput, "a sequence of {} tokens doesn't fit a cache of {}", length,
         lengths.present_rows);
  }
  if (length > lengths.bias_columns) {
    fail(Fault::kInvalidInput, "a sequence has {} tokens, but the bias has {} columns", length,
         lengths.bias_columns);
  }
  // A first prompt may be padded at its end.
  const int64_t most = std::min(lengths.queries, length);
  const int64_t fresh = query_count != nullptr ? *query_count : most;
  if (fresh < 0 || fresh > most)
    fail(Fault::kInvalidInput, "{} queries can't be among {} rows and {} tokens", fresh, most, length);
  const auto held_of = [&](int64_t tokens) {
    return options.slides ? resident(tokens, lengths.present_rows, options.window) : tokens;
  };
  start = length - fresh;
  queries = query_count != nullptr ? fresh : lengths.queries;
  written = lengths.new_keys == 0 ? 0 : fresh;
  kept = held_of(length - written);
  origin = length - held();
  evicted = held() - held_of(length);
  if (kept > lengths.past_rows) {
    fail(Fault::kInvalidInput, "a sequence has {} past tokens, but the past cache has {} rows", kept,
         lengths.past_rows);
  }
}

void check_position(int64_t position, int64_t table_rows) {
  if (position < 0 || position >= table_rows)
    fail(Fault::kInvalidInput, "position {} is outside the rotary table of {}", position, table_rows);
}

}  // namespace marquet
