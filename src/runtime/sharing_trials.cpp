#include "runtime/sharing_trials.hpp"

#include <algorithm>

namespace marquet {
namespace {

// Longer plans have steps that repay any hand-off.
constexpr int64_t kLongestNanoseconds = 1'500'000;
// For helpers to wake, and for the weights to reach the caches that need them.
constexpr int64_t kSettleNanoseconds = 200'000;
// Trials come as often as they can while they cost no more than this share of the time.
constexpr double kShareOfTime = 0.005;
constexpr int kMostWait = 2048;

}  // namespace

void SharingTrials::begin(Phase phase) {
  phase_ = phase;
  runs_ = 0;
  elapsed_ = 0;
}

void SharingTrials::note_run(int64_t nanoseconds) {
  ++runs_;
  if (phase_ == Phase::kWaiting) {
    if (runs_ >= wait_) begin(Phase::kMeasuring);
    return;
  }
  if (phase_ == Phase::kSettling) {
    if ((elapsed_ += nanoseconds) >= kSettleNanoseconds) begin(Phase::kTrying);
    return;
  }
  times_[runs_ - 1] = nanoseconds;
  if (runs_ < std::ssize(times_)) return;
  std::ranges::sort(times_);
  const int64_t median = std::max<int64_t>(times_[times_.size() / 2], 1);
  if (phase_ == Phase::kTrying) return conclude(median);
  usual_way_ = median;
  begin(is_alone_better_ || median <= kLongestNanoseconds ? Phase::kSettling : Phase::kWaiting);
}

void SharingTrials::conclude(int64_t other_way) {
  const auto [quick, slow] = std::minmax(usual_way_, other_way);
  const int64_t runs = std::ssize(times_) + 1 + kSettleNanoseconds / slow;
  const double runs_lost = static_cast<double>(runs * (slow - quick)) / static_cast<double>(quick);
  // A change may rest on a passing disturbance, so it is soon put to the test.
  const bool changes = other_way < usual_way_;
  wait_ = changes ? kLeastWait
                  : static_cast<int>(std::clamp<double>(runs_lost / kShareOfTime, kLeastWait, kMostWait));
  is_alone_better_ ^= changes;
  begin(Phase::kWaiting);
}

}  // namespace marquet
