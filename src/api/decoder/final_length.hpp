#pragma once

#include "api/decoder/ports.hpp"
#include "ops/graph_builder.hpp"

namespace marquet::decoding {

// A model with long rope picks its rotations by the length of the whole sequence, so the first chunks of a
// long prompt would get the wrong ones. This has such a choice read a new input instead, and appends its role
// to those of the others.
void choose_by_final_length(GraphBuilder& builder, std::vector<Role>& roles);

}  // namespace marquet::decoding
