#include "race.hpp"

#include <algorithm>
#include <cmath>

#include "text/format.hpp"

namespace gpu_check {
namespace {

using marquet::formatted;
using marquet::Precision;

// The errors that are allowed, as parts of the largest output.
constexpr double kFloat32Limit = 1e-4;
constexpr double kFloat16Limit = 2e-2;

// The engines take turns, so that a change in clocks or heat favours none. A turn is long enough for a GPU to
// leave its idle clock.
constexpr double kTurnSeconds = 0.05;
constexpr int kMostRounds = 9;

// Infinite if either holds a NaN.
double error_of(const Tensor& result, const Tensor& expected) {
  const std::span<const float> given = result.data<float>();
  const std::span<const float> wanted = expected.data<float>();
  double largest = 0;
  double worst = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double difference = std::abs(double{given[i]} - wanted[i]);
    if (!std::isfinite(difference)) return INFINITY;
    worst = std::max(worst, difference);
    largest = std::max<double>(largest, std::abs(wanted[i]));
  }
  return worst / largest;
}

}  // namespace

bool Race::start_peer(Engine engine) {
  if (left_out_[engine]) return false;
  try {
    if (engine == kClblast && !clblast_)
      clblast_.emplace(settings_.device, settings_.root / "lib/loader/libOpenCL.so.1");
    if (engine == kPytorch && !pytorch_)
      note_(formatted("PyTorch is {}, eager, and without TF32.", pytorch_.emplace().description()));
  } catch (const std::exception& error) {
    note_(formatted("{} is left out: {}", kEngineNames[engine], error.what()));
    left_out_.set(engine);
  }
  return !left_out_[engine];
}

std::vector<std::unique_ptr<Side>> Race::sides_of(Engine engine, const Row& row, const Net& net) {
  std::unique_ptr<Side> side;
  if (engine == kCpu) {
    side = marquet_side(net, {});
  } else if (engine == kOpencl) {
    // With no backend to fall back on, no work of the host's can pass for the device's.
    side = marquet_side(net, {.backends = {"opencl"},
                              .precision = row.precision,
                              .backend_options = {{"opencl", {{"device", settings_.device}}}}});
  } else if (engine == kClblast) {
    if (row.precision == Precision::kF32 && start_peer(engine)) return clblast_->sides(net);
  } else if (start_peer(engine)) {
    side = pytorch_->side(net, row.precision);
  }
  std::vector<std::unique_ptr<Side>> sides;
  if (side) sides.push_back(std::move(side));
  return sides;
}

void Race::blame(const Row& row, Result& result, const std::string& reason) const {
  note_(formatted("{}: {} failed: {}", row.name, kEngineNames[result.running], reason));
  result.failed = result.failed || result.running <= kOpencl;
}

// A side that is wrong isn't timed.
std::vector<Race::Entry> Race::warm_up(const Row& row, const Net& net, Result& result) {
  const double limit = row.precision == Precision::kF32 ? kFloat32Limit : kFloat16Limit;
  std::vector<Entry> entries;
  Tensor expected;
  for (const Engine engine : {kCpu, kOpencl, kClblast, kPytorch}) {
    result.running = engine;
    const double start = now();
    try {
      for (std::unique_ptr<Side>& side : sides_of(engine, row, net)) {
        side->time(0);
        if (engine == kOpencl) result.first_run = now() - start;
        const Tensor given = side->result();
        if (engine == kCpu) expected = Tensor::copy_of(given);
        const bool is_turned = net.gives_image && engine > kOpencl;
        const double error = error_of(is_turned ? with_channels_last(given) : given, expected);
        if (engine == kOpencl) result.error = error;
        if (error <= limit) {
          entries.push_back({.engine = engine, .side = std::move(side)});
        } else {
          blame(row, result,
                formatted("its error is {}, and the limit {}", marquet::significant(error, 2), limit));
        }
      }
    } catch (const std::exception& error) {
      blame(row, result, error.what());
      if (engine == kCpu) break;
    }
  }
  return entries;
}

void Race::run(const Row& row, double seconds, Result& result) {
  Net net;
  row.build(net);
  result.flops = net.flops;
  std::vector<Entry> entries = warm_up(row, net, result);
  const double end = now() + seconds;
  for (int round = 0; round == 0 || (round < kMostRounds && now() < end); ++round) {
    for (Entry& entry : entries) {
      result.running = entry.engine;
      try {
        if (entry.side) entry.times.push_back(entry.side->time(kTurnSeconds));
      } catch (const std::exception& error) {
        blame(row, result, error.what());
        entry.side.reset();
      }
    }
  }
  // Of an engine's several ways, the quickest counts.
  for (Entry& entry : entries) {
    double& best = result.seconds[result.running = entry.engine];
    if (entry.side && (best == 0 || median(entry.times) < best)) best = median(entry.times);
    entry.side.reset();
  }
}

}  // namespace gpu_check
