#pragma once

#include "compile/select/selection.hpp"

namespace marquet {

// The operands of a window node, with no kernel. Its outputs get the order that makes them views of its
// inputs, as those are written. Needs the scope of the selection's trace.
Step window_step(const Selection& selection, NodeId id);

}  // namespace marquet
