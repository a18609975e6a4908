#pragma once

#include "report.hpp"
#include "settings.hpp"

namespace gpu_check {

struct Tally {
  int timed = 0;
  int failed = 0;
  int left_out = 0;  // For lack of time.
};

// Adds the table of timings, and returns by the deadline whatever a driver does.
Tally time_rows(const Settings& settings, double deadline, Report& report);

}  // namespace gpu_check
