#pragma once

#include <cstdint>
#include <vector>

namespace marquet {

// Nodes with a cost on each backend, and crossings that cost something when their two nodes' backends differ.
struct PlacementCosts {
  struct Crossing {
    int32_t from;
    int32_t to;
    double seconds;
  };
  std::vector<std::vector<double>> seconds;  // By node and backend; infinite where it can't run.
  std::vector<Crossing> crossings;
};

// Improves `backend_of` by a minimum cut for each pair of backends in turn, which is exact for two.
std::vector<int32_t> cheapest_backends(const PlacementCosts& costs, std::vector<int32_t> backend_of);

}  // namespace marquet
