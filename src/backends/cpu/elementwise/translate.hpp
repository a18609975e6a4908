#pragma once

#include "backends/cpu/elementwise/program.hpp"

namespace marquet::cpu {

// Whether one program can do these nodes.
bool can_translate(const Graph& graph, std::span<const NodeId> nodes);
// Whether the node's result may be an error, as that of dividing integers is.
bool may_fail(const Graph& graph, const Node& node);

// For a group that can_translate() takes, or with `in_halves` one that has a float16 form.
ElementwiseProgram translate(const Lowering& lowering, const Target& target, const ElementwiseGroup& group,
                             bool in_halves);

}  // namespace marquet::cpu
