#pragma once

#include "graph/graph.hpp"
#include "marquet/options.hpp"

namespace marquet {

// Stores as float16 the float32 states that are attention's keys and values, which halves what a step reads.
// Their `initial` values must be zeros.
void store_caches_as_float16(Graph& graph, const Limits& limits);

}  // namespace marquet
