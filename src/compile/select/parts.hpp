#pragma once

#include "compile/select/selection.hpp"

namespace marquet {

// Finds where the parts of each slice, split and concat lie. With `joins_runs`, a run of a concat's inputs
// that already lie side by side in one tensor becomes one operand: all the parts of a split (YOLO's blocks),
// or all the inputs of an earlier concat (DenseNet's). A tensor can be a view in one place only, so it is
// that whole tensor which must become the concat's window.
void place_parts(Selection& selection, bool joins_runs);

}  // namespace marquet
