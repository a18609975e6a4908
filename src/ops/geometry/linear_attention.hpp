#pragma once

// The operands and heads of LinearAttention.

#include <algorithm>
#include <cmath>

#include "ops/op.hpp"

namespace marquet::linear_attention {

enum Input : uint8_t { kQuery, kKey, kValue, kPast, kDecay, kBeta, kInputs };

// Values, states, decays and rates have `states` heads. Either several queries read each state, or several
// states share each query and key.
struct Heads {
  explicit Heads(const Node& node)
      : queries(node.integer("q_num_heads")),
        keys(node.integer("kv_num_heads")),
        states(node.integer("v_num_heads")) {
    require(queries > 0 && keys > 0 && queries % keys == 0, "{} query heads can't share {} key heads",
            queries, keys);
    require(states == 0 || (states > 0 && queries == keys && states % keys == 0),
            "v_num_heads is {}, with {} query heads and {} key heads", states, queries, keys);
    if (states == 0) states = keys;
  }
  int64_t outputs() const { return std::max(queries, states); }

  int64_t queries;
  int64_t keys;
  int64_t states;
};

inline float scale_of(const Node& node, int64_t key_size) {
  return static_cast<float>(node.real("scale") != 0 ? node.real("scale") : 1 / std::sqrt(key_size));
}

}  // namespace marquet::linear_attention
