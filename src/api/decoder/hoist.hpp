#pragma once

#include <span>

#include "graph/graph.hpp"
#include "marquet/options.hpp"

namespace marquet::decoding {

// Takes out of a graph the work that depends on the `fixed` inputs alone, such as the projections of an
// encoder's result. Returns a graph of it that takes those inputs. Its outputs, of which there may be none,
// are appended to the inputs of `graph`.
Graph hoist_fixed_work(Graph& graph, std::span<const ValueId> fixed, const Limits& limits);

}  // namespace marquet::decoding
