#pragma once

#include <functional>

#include "net.hpp"

namespace gpu_check {

// A layer or a model to time.
struct Row {
  std::string name;
  std::function<void(Net&)> build;
  marquet::Precision precision = marquet::Precision::kF32;
  bool in_short_form = false;
};

// The most important come first, since those at the end are left out when time is short.
std::vector<Row> all_rows();

}  // namespace gpu_check
