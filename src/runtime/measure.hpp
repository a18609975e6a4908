#pragma once

// Placement by measured time.

#include <string>
#include <utility>
#include <vector>

#include "compile/select/schedule.hpp"

namespace marquet {

class Engine;

struct Measurement {
  std::vector<Assignment> assignments;  // The quickest that was found.
  // By the segment's node and by backend; infinite where the node did not run.
  std::vector<std::vector<double>> node_seconds;
  // What a tensor's way between two backends costs.
  double crossing_seconds = 0;
  double seconds_per_byte = 0;
  // Whole runs: one that prefers each backend, the cheapest mix, and one whose backends work at once.
  std::vector<std::pair<std::string, double>> runs;
};

// Runs the segment several times, on inputs of zeros. If it can't be run so, its placement stays as it is.
Measurement measure_placement(const Stage& segment, PlanRequest request, Compiler& compiler,
                              const Engine& engine);

}  // namespace marquet
