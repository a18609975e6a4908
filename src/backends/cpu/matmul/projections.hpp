#pragma once

// One step for a ProjectionsGroup. Its threads are started once, and each normalises and converts the rows
// that it needs in its own cache. That counts most in a decoder, whose products of one row take microseconds.

#include "backends/cpu/common/lowering.hpp"

namespace marquet::cpu {

// Whether the group is better done in one step than in several.
bool accepts_projections(const Graph& graph, const Target& target, const ProjectionsGroup& group);
bool lower_projections(Lowering& lowering, const Target& target, const ProjectionsGroup& group);

}  // namespace marquet::cpu
