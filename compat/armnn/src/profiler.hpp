#pragma once

#include <atomic>
#include <mutex>

#include "armnn/IProfiler.hpp"
#include "network.hpp"

namespace armnn::detail {

class Profiler final : public IProfiler {
 public:
  Profiler(marquet::Model model, const std::vector<Port>& inputs);

  void EnableProfiling(bool on) override { enabled_ = on; }
  bool IsProfilingEnabled() override { return enabled_; }
  void EnableNetworkDetailsToStdOut(ProfilingDetailsMethod method) override { details_ = method; }
  void Print(std::ostream& out) const override;
  void AnalyzeEventsAndWriteResults(std::ostream& out) const override;

  void record(const marquet::Bindings& inputs, double seconds);

 private:
  std::vector<marquet::StepTime> steps() const;
  void print_events(std::ostream& out) const;

  marquet::Model model_;
  std::map<std::string, marquet::Shape> shapes_;
  std::atomic<bool> enabled_ = false;
  std::atomic<ProfilingDetailsMethod> details_ = ProfilingDetailsMethod::Undefined;
  mutable std::mutex mutex_;
  std::vector<double> runs_;
  std::vector<marquet::Outputs::Entry> last_inputs_;
};

}  // namespace armnn::detail
