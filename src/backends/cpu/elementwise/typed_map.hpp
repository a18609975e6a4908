#pragma once

#include "backends/cpu/microkernels/copy.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/typed.hpp"

namespace marquet::cpu {

// Applies the function to a tile, whose strides count each operand's own elements. Any operand may repeat.
// Returns false if an integer was divided by zero.
bool map_typed(const TypedFunction& function, const MappingOf<void>& mapping, const CopyKernels& copying);

}  // namespace marquet::cpu
