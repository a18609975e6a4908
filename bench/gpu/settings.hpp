#pragma once

#include <filesystem>
#include <string>

namespace gpu_check {

struct Settings {
  std::filesystem::path root;  // Of the bundle or the build, which holds bin/ and lib/.
  std::string device;          // As opencl's option.
  std::string only;            // Part of the names of the steps to do.
  std::string report = "marquet-gpu-report.txt";
  double seconds = 420;  // With a slow start and end, still under 8 minutes.
  bool is_short = false;
};

}  // namespace gpu_check
