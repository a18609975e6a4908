#pragma once

// What a language model looks up in its tables, which tells its vocabulary and its longest sequence.

#include "graph/graph.hpp"

namespace marquet::decoding {

inline constexpr int64_t kNoLimit = INT64_MAX;

// The value that this one only converts, reshapes, transposes or repeats.
ValueId origin_of(const Graph& graph, const Uses& uses, ValueId value);

// The rows of the shortest table that an input's elements index, or kUnknown.
int64_t rows_indexed_by(const Graph& graph, const Uses& uses, ValueId input);

// Whether a table that the input indexes is a product's weights as well.
bool indexes_tied_table(const Graph& graph, const Uses& uses, ValueId input);

// Whether a rotary embedding takes the input as its positions.
bool rotates_by(const Graph& graph, const Uses& uses, ValueId input);

// How many positions the tables of rotations and of position embeddings have. `positions` are the inputs
// that hold some.
int64_t positions_in_tables(const Graph& graph, const Uses& uses, std::span<const ValueId> positions);

}  // namespace marquet::decoding
