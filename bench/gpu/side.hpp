#pragma once

// The engines that are timed beside each other.

#include <memory>

#include "child.hpp"
#include "net.hpp"

namespace gpu_check {

// One engine, ready to run one net. Operands lie in its device's memory and stay there, and each run is
// waited for.
class Side {
 public:
  Side() = default;
  Side(const Side&) = delete;
  Side& operator=(const Side&) = delete;
  virtual ~Side() = default;

  // Runs at least once and for about this long, and gives the median run's seconds.
  virtual double time(double seconds) = 0;
  // Of the last run, row-major.
  virtual Tensor result() = 0;
};

double median(std::vector<double> numbers);
// Side::time(), for an engine in this process.
double time_runs(double seconds, const std::function<void()>& run);

std::unique_ptr<Side> marquet_side(const Net& net, const marquet::Options& options);

// These two throw the reason if the peer isn't there.

class Clblast {
 public:
  // `device` is as in opencl's option. `spare_loader` serves where the system has no libOpenCL.so.1.
  Clblast(const std::string& device, const std::string& spare_loader);
  // One for each way that it has to run the net.
  std::vector<std::unique_ptr<Side>> sides(const Net& net) const;

  struct Session;

 private:
  std::shared_ptr<const Session> session_;
};

class Pytorch {
 public:
  Pytorch();
  // Its version and its device.
  const std::string& description() const { return description_; }
  // Null if it can't run the net. A side ends the one before.
  std::unique_ptr<Side> side(const Net& net, marquet::Precision precision);

 private:
  Child python_;
  std::string description_;
};

}  // namespace gpu_check
