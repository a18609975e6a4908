#pragma once

#include <cstdint>

namespace marquet {

// The floats of working memory that couple_pairs() needs.
constexpr int64_t coupling_room(int64_t classes) { return classes * (classes + 1); }

// One row of a PairwiseCoupling.
void couple_pairs(const float* pairs, int64_t classes, float* probabilities, float* room);

}  // namespace marquet
