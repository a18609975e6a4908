#pragma once

#include "compile/compiler.hpp"
#include "compile/select/selection.hpp"

namespace marquet {

// Wraps the step's kernel in one that tries it out once, on made-up operands with guard bytes round each, in
// a buffer of the backend's own memory. That comes before the second run, so the first and all later ones are
// as without it. It does nothing if the host can fill no buffer of the backend's.
void guard_kernel(Step& step, const Selection& selection, BackendId backend, const Compiler& compiler);

}  // namespace marquet
