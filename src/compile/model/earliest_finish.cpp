#include "compile/model/earliest_finish.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace marquet {
namespace {

using Inputs = std::vector<std::vector<PlacementCosts::Crossing>>;

// It leaves each node after those that it reads.
std::vector<int32_t> most_urgent_first(const PlacementCosts& costs, const Inputs& inputs) {
  std::vector<double> to_end(inputs.size());
  for (size_t node = inputs.size(); node-- > 0;) {
    const double least = std::ranges::min(costs.seconds[node]);
    if (std::isfinite(least)) to_end[node] += least;
    for (const PlacementCosts::Crossing& input : inputs[node])
      to_end[input.from] = std::max(to_end[input.from], to_end[node]);
  }
  std::vector<int32_t> order(inputs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int32_t node) { return to_end[node]; });
  return order;
}

}  // namespace

TimedPlacement place_by_earliest_finish(const PlacementCosts& costs, std::span<const int32_t> lanes,
                                        std::vector<int32_t> backend_of) {
  Inputs inputs(backend_of.size());
  for (const PlacementCosts::Crossing& crossing : costs.crossings) inputs[crossing.to].push_back(crossing);
  std::vector<double> lane_ends(std::ranges::max(lanes) + 1);
  std::vector<double> ends(backend_of.size());
  for (const int32_t node : most_urgent_first(costs, inputs)) {
    double earliest = std::numeric_limits<double>::infinity();
    for (int32_t backend = 0; backend < std::ssize(lanes); ++backend) {
      double start = lane_ends[lanes[backend]];
      for (const PlacementCosts::Crossing& input : inputs[node])
        start = std::max(start, ends[input.from] + (backend_of[input.from] == backend ? 0 : input.seconds));
      if (start + costs.seconds[node][backend] >= earliest) continue;
      earliest = start + costs.seconds[node][backend];
      backend_of[node] = backend;
    }
    if (std::isfinite(earliest)) ends[node] = lane_ends[lanes[backend_of[node]]] = earliest;
  }
  return {std::move(backend_of), std::ranges::max(lane_ends)};
}

}  // namespace marquet
