#pragma once

#include "ops/graph_builder.hpp"

namespace marquet::decoding {

// The values of a Role::kLogitsEnd input.
inline constexpr int64_t kWithLogits = INT32_MAX;
inline constexpr int64_t kWithoutLogits = 0;

// Makes the graph's first output only its last row, and computes just that row wherever nodes work row by
// row: from the head back to the last layer's attention. `end` is a vector of one int64. With kWithoutLogits
// in it all those nodes are empty, and so they cost nothing. An output of an unknown rank stays whole.
void keep_last_row(GraphBuilder& builder, ValueId end);

}  // namespace marquet::decoding
