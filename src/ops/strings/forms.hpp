#pragma once

// How operators that are defined for numbers take strings.
//
// One that only moves elements runs its own rule and reference kernel on int64 stand-ins, each of which says
// where a string lies among the inputs. Equal and Cast have kernels for strings. Any other refuses them.

#include "ops/op.hpp"

namespace marquet {

// What gives the node's rule and kernels: its operator's definition or, where that has no kTakesStrings but
// the node has strings, a form for them. A form has `infer`, `evaluate_dynamic` and perhaps `prepare`, and
// its kernel checks the sizes that were open.
const OpDef& form_of(const Graph& graph, const Node& node);

bool has_string_operand(const Graph& graph, const Node& node);

}  // namespace marquet
