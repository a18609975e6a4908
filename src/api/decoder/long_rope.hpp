#pragma once

// A model with long rope picks its rotations by whether the whole sequence is longer than a threshold.

#include "api/decoder/ports.hpp"
#include "ops/graph_builder.hpp"

namespace marquet::decoding {

// Has each such choice read a new input of Role::kFinalLength, whose role it appends, because the first
// chunks of a long prompt would otherwise get the short rotations. Returns the threshold, or kNoLimit.
int64_t choose_by_final_length(GraphBuilder& builder, std::vector<Role>& roles);

}  // namespace marquet::decoding
