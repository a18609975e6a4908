#pragma once

#include "graph/graph.hpp"

namespace marquet {

// Gives each Random node that has a seed a state of its own, which counts its draws, so that it goes on with
// its sequence in each run and each turn of a loop. A counter in a body is handed through the nodes around
// it.
void add_draw_counters(Graph& model);

}  // namespace marquet
