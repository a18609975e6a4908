#pragma once

#include <span>

#include "compile/model/cheapest.hpp"

namespace marquet {

struct TimedPlacement {
  std::vector<int32_t> backend_of;
  double seconds = 0;  // Until the last node ends.
};

// For backends that work at once, unless they have the same lane: takes the nodes in the order of their
// longest way to the end, and gives each the backend on which it ends first (HEFT list scheduling). A node
// that can run nowhere takes no time, and keeps its place in `backend_of`. Crossings go from lower to higher
// nodes.
TimedPlacement place_by_earliest_finish(const PlacementCosts& costs, std::span<const int32_t> lanes,
                                        std::vector<int32_t> backend_of);

}  // namespace marquet
