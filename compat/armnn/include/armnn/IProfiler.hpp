#pragma once

#include <iostream>

#include "armnn/Types.hpp"

namespace armnn {

// It times each inference while enabled. The steps' times come from one more run of the last inputs, which
// is made when they are written.
class MARQUET_ARMNN_API IProfiler {
 public:
  virtual void EnableProfiling(bool on) = 0;
  virtual bool IsProfilingEnabled() = 0;
  // Adds the plan, as `marquet explain` reports it, to what Print writes.
  virtual void EnableNetworkDetailsToStdOut(ProfilingDetailsMethod method) = 0;
  // As JSON.
  virtual void Print(std::ostream& out) const = 0;
  // As a table.
  virtual void AnalyzeEventsAndWriteResults(std::ostream& out) const = 0;

 protected:
  ~IProfiler() = default;
};

}  // namespace armnn
