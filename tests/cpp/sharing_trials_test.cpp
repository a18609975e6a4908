// The choice between running with helpers and without, on made-up times.

#include "runtime/sharing_trials.hpp"

#include <gtest/gtest.h>

namespace marquet::testing {
namespace {

struct Microseconds {
  int64_t shared;
  int64_t alone;
};

// How many of the runs went without helpers. Every `stall`th takes a time slice longer.
int runs_alone(SharingTrials& trials, int runs, Microseconds times, int stall = INT32_MAX) {
  int alone = 0;
  for (int run = 1; run <= runs; ++run) {
    alone += trials.runs_alone();
    const int64_t time = (trials.runs_alone() ? times.alone : times.shared) + (run % stall == 0 ? 4000 : 0);
    trials.note_run(trials.needs_time() ? time * 1000 : 0);
  }
  return alone;
}

TEST(SharingTrials, LeaveTheFirstRunsAndLongPlansWithTheirHelpers) {
  SharingTrials fresh;
  EXPECT_EQ(runs_alone(fresh, 30, {.shared = 200, .alone = 100}), 0);
  SharingTrials long_plan;
  EXPECT_EQ(runs_alone(long_plan, 10'000, {.shared = 5000, .alone = 9000}), 0);
}

TEST(SharingTrials, KeepToTheQuickerWayInSpiteOfStalls) {
  SharingTrials helped;
  EXPECT_LT(runs_alone(helped, 10'000, {.shared = 100, .alone = 170}, 7), 100);
  SharingTrials hindered;
  EXPECT_GT(runs_alone(hindered, 10'000, {.shared = 170, .alone = 100}, 7), 9800);
}

TEST(SharingTrials, FollowAMachineThatChanges) {
  SharingTrials trials;
  for (int turn = 0; turn < 3; ++turn) {
    runs_alone(trials, 2200, {.shared = 300, .alone = 100});
    EXPECT_GT(runs_alone(trials, 1000, {.shared = 300, .alone = 100}), 980);
    runs_alone(trials, 2200, {.shared = 30, .alone = 100});
    EXPECT_LT(runs_alone(trials, 1000, {.shared = 30, .alone = 100}), 20);
  }
}

}  // namespace
}  // namespace marquet::testing
