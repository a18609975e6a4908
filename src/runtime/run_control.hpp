#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "marquet/model.hpp"
#include "runtime/progress.hpp"

namespace marquet {

// Where a run notes its steps' times and its progress, if anywhere.
struct RunControl {
  using Clock = std::chrono::steady_clock;

  std::vector<StepTime>* profile = nullptr;
  Clock::time_point start{};
  // In a pipeline: this run's, and that of the run before it, if any. It starts its n-th stage in a lane only
  // when that one has left its own n-th, or has finished.
  std::shared_ptr<Progress> progress{};
  std::shared_ptr<const Progress> ahead{};

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start).count(); }
};

}  // namespace marquet
