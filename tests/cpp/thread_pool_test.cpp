// The thread pool with more helpers and callers than the machine may have cores. It needs only src/base, and
// is also built under ThreadSanitizer, which sees the plain reads and writes that tasks make here.

#include "base/thread_pool.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <filesystem>
#include <functional>
#include <latch>
#include <memory>
#include <numeric>
#include <set>
#include <thread>
#include <vector>

#include "base/os/cores.hpp"
#include "base/pool/roster.hpp"
#include "base/pool/scopes.hpp"

namespace marquet::testing {
namespace {

using namespace std::chrono_literals;

// False if it doesn't come true in far longer than any machine needs.
template <class Condition>
bool eventually(const Condition& holds) {
  const auto end = std::chrono::steady_clock::now() + 60s;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(100us);
  }
  return true;
}

// Whether each task runs once, under a worker's number that is in range and that no other task has meanwhile.
// Some tasks give up their core, so that helpers take part even where there is only one.
bool runs_properly(int threads, int64_t tasks) {
  std::vector<int> runs(tasks);
  std::vector<int64_t> scratch(threads);
  std::atomic<bool> is_proper = true;
  Threads(threads).for_each(tasks, [&](int64_t task, int worker) {
    ++runs[task];
    if (worker < 0 || worker >= std::min<int64_t>(threads, tasks)) {
      is_proper = false;
      return;
    }
    scratch[worker] = task;
    if ((task + tasks) % 61 == 0) std::this_thread::sleep_for(1us);
    if (scratch[worker] != task) is_proper = false;
  });
  return is_proper && std::ranges::count(runs, 1) == tasks;
}

// The thread of each worker, in a job whose tasks all wait for each other. Empty if they never meet.
std::vector<pid_t> gather(int threads) {
  std::vector<pid_t> members(threads);
  std::atomic<int> arrived = 0;
  std::atomic<bool> met = true;
  Threads(threads).for_each(threads, [&](int64_t, int worker) {
    members[worker] = gettid();
    ++arrived;
    if (!eventually([&] { return arrived == threads || !met; })) met = false;
  });
  return met ? members : std::vector<pid_t>();
}

size_t distinct(const std::vector<pid_t>& threads) { return std::set(threads.begin(), threads.end()).size(); }

int64_t thread_count() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

// A board needs no threads: a test can play each worker in any order.
class ABoard : public ::testing::Test {
 protected:
  pool::Job post(int64_t tasks, int workers) {
    doers.assign(tasks, {});
    pool::Job job{
        .call = [](const void* closure, int64_t task,
                   int worker) { static_cast<ABoard*>(const_cast<void*>(closure))->do_task(task, worker); },
        .closure = this,
        .tasks = tasks,
        .workers = workers};
    board->post(job);
    return job;
  }
  bool each_ran_once() const {
    return std::ranges::all_of(doers, [](const std::vector<int>& workers) { return workers.size() == 1; });
  }

  std::unique_ptr<pool::Board> board = std::make_unique<pool::Board>();
  std::vector<std::vector<int>> doers;  // Of each task.
  std::function<void(int worker)> during_task;

 private:
  void do_task(int64_t task, int worker) {
    doers.at(task).push_back(worker);
    if (during_task) during_task(worker);
  }
};

TEST_F(ABoard, EndsAJobThatNoHelperJoins) {
  for (const int workers : {2, 8, 9, 17, 256}) {
    const pool::Job job = post(3 * workers + 1, workers);
    EXPECT_EQ(board->lead(job), job.tasks);
    EXPECT_TRUE(each_ran_once());
  }
}

TEST_F(ABoard, GivesEachWorkerItsOwnPartFirst) {
  for (const int workers : {2, 7, 17, 64}) {
    const pool::Job job = post(5 * workers, workers);
    // Each worker is held in its first task while the next one starts.
    int started = 1;
    during_task = [&](int) {
      if (started < workers) board->help(job, started++);
    };
    EXPECT_TRUE(board->has_ended(job, board->lead(job)));
    ASSERT_TRUE(each_ran_once());
    for (int worker = 0; worker < workers; ++worker) EXPECT_EQ(doers[5 * worker][0], worker);
  }
}

TEST_F(ABoard, LetsOneHelperTakeOverFromAllTheOthers) {
  for (const int workers : {2, 8, 9, 17, 64}) {
    for (const int helper : {1, workers - 1}) {
      const pool::Job job = post(4 * workers, workers);
      board->help(job, helper);
      EXPECT_FALSE(board->has_ended(job, 0));
      EXPECT_EQ(board->lead(job), 1);
      EXPECT_TRUE(board->has_ended(job, 1));
      EXPECT_TRUE(each_ran_once());
    }
  }
}

TEST_F(ABoard, HasNothingForAHelperThatComesLate) {
  std::vector<pool::Job> ended;
  for (const auto& [tasks, workers] : {std::pair(2, 2), {100, 17}, {3, 3}, {64, 64}, {9, 2}, {1000, 9}}) {
    const pool::Job job = post(tasks, workers);
    for (const pool::Job& old : ended) board->help(old, old.workers - 1);
    EXPECT_TRUE(std::ranges::all_of(doers, &std::vector<int>::empty));
    EXPECT_TRUE(board->has_ended(job, board->lead(job)));
    EXPECT_TRUE(each_ran_once());
    ended.push_back(job);
  }
}

TEST(TheRoster, SharesTheCoresFairlyAndWastesNone) {
  static constinit pool::Roster roster;
  roster.pretend_cores(16);
  const auto settles_at = [](pool::Booking* caller, int wanted, int granted) {
    return eventually([&] { return roster.helpers_for(*caller, wanted) == granted; });
  };
  pool::Booking* const first = roster.book();
  EXPECT_EQ(roster.helpers_for(*first, 63), 15);
  pool::Booking* const second = roster.book();
  EXPECT_EQ(roster.helpers_for(*second, 63), 7);
  EXPECT_EQ(roster.helpers_for(*first, 63), 7);
  pool::Booking* const modest = roster.book();
  EXPECT_EQ(roster.helpers_for(*modest, 1), 1);
  EXPECT_EQ(roster.helpers_for(*first, 63), 6);
  EXPECT_EQ(roster.helpers_for(*second, 63), 6);
  roster.release(*second);
  EXPECT_TRUE(settles_at(first, 63, 13));
  // With a caller for each core, helpers would only be in the way.
  std::vector<pool::Booking*> callers{first, modest};
  while (callers.size() < 16) callers.push_back(roster.book());
  EXPECT_TRUE(settles_at(first, 63, 0));
  EXPECT_EQ(roster.helpers_for(*modest, 1), 0);
  for (pool::Booking* caller : callers) roster.release(*caller);
}

TEST(ThePool, RunsEachTaskOnce) {
  pretend_pool_has_cores(64);
  for (const int threads : {1, 2, 3, 8, 9, 17, 64, 300}) {
    for (const int64_t tasks : {0, 1, 2, 7, 8, 9, 63, 64, 65, 1000})
      EXPECT_TRUE(runs_properly(threads, tasks)) << tasks << " tasks on " << threads << " threads";
  }
}

TEST(ThePool, WakesAWholeTeamAndKeepsItFromRunToRun) {
  pretend_pool_has_cores(70);
  const std::vector<pid_t> team = gather(70);
  EXPECT_EQ(distinct(team), 70);
  EXPECT_EQ(team.at(0), gettid());
  // Long enough for helpers to fall asleep.
  std::this_thread::sleep_for(50ms);
  EXPECT_EQ(gather(70), team);
  EXPECT_EQ(gather(5), std::vector(team.begin(), team.begin() + 5));
}

TEST(ThePool, TakesJobsOfChangingSizesInQuickSuccession) {
  pretend_pool_has_cores(17);
  const KeptTeam team;
  for (int job = 0; job < 2000; ++job) ASSERT_TRUE(runs_properly(2 + job * 7 % 16, 2 + job * 5 % 23)) << job;
}

TEST(ThePool, ServesCallersThatComeAndGoWithNoMoreHelpersThanCores) {
  pretend_pool_has_cores(17);
  gather(17);
  const int64_t threads = thread_count();
  for (const int count : {2, 5, 80}) {
    std::latch all_here(count);
    std::vector<std::jthread> callers(count);
    for (int caller = 0; caller < count; ++caller) {
      callers[caller] = std::jthread([&, caller] {
        for (int run = 0; run < 200 / count; ++run) {
          const KeptTeam team;
          for (int job = 0; job < 4; ++job)
            EXPECT_TRUE(runs_properly(2 + (caller + run * job) % 20, 30 + run));
          if (run == 0) all_here.arrive_and_wait();
        }
      });
    }
  }
  EXPECT_TRUE(eventually([&] { return thread_count() <= threads; }));
  EXPECT_EQ(distinct(gather(17)), 17);
}

TEST(ThePool, RunsAJobWithinATask) {
  pretend_pool_has_cores(8);
  Threads(4).for_each(40, [](int64_t task, int) { EXPECT_TRUE(runs_properly(3, 50 + task)); });
}

TEST(ThePool, IsLeftOutByACallerWithoutHelpers) {
  pretend_pool_has_cores(8);
  const WithoutHelpers alone;
  Threads(8).for_each(20, [caller = gettid()](int64_t, int) {
    std::this_thread::sleep_for(1ms);
    EXPECT_EQ(gettid(), caller);
  });
}

TEST(ThePool, GivesHelpersTheCallersFloatingPointMode) {
  pretend_pool_has_cores(8);
  for (const int mode : {FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    std::latch all_here(8);
    Threads(8).for_each(8, [&](int64_t, int) {
      volatile float tiny = 1e-20F;
      EXPECT_EQ(1 + tiny > 1, mode == FE_UPWARD);
      all_here.arrive_and_wait();
    });
  }
}

// A helper that blocks looks just like one that has lost its core.
TEST(ThePool, LendsTheCallersCoreToAStalledHelperAndThenRestoresItsAffinity) {
  const cpu_set_t all = process_cores();
  if (CPU_COUNT(&all) < 2) GTEST_SKIP() << "there is only one core";
  timespec first{};
  timespec second{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &first);
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &second);
  if (first.tv_nsec == second.tv_nsec) GTEST_SKIP() << "the system doesn't show whether a thread is running";
  const auto cores_of = [](pid_t thread) {
    cpu_set_t cores;
    sched_getaffinity(thread, sizeof cores, &cores);
    return CPU_COUNT(&cores);
  };
  pretend_pool_has_cores(2);
  std::atomic<pid_t> helper = 0;
  Threads(2).for_each(2, [&](int64_t, int worker) {
    if (worker == 0) {
      EXPECT_TRUE(eventually([&] { return helper != 0; }));
      return;
    }
    helper = gettid();
    EXPECT_TRUE(eventually([&] {
      std::this_thread::sleep_for(5ms);
      return cores_of(helper) == 1;
    }));
  });
  EXPECT_TRUE(eventually([&] { return cores_of(helper) == CPU_COUNT(&all); }));
}

TEST(ThePool, WorksInAChildForkedBesideBusyCallersOrWithinARun) {
  pretend_pool_has_cores(9);
  std::vector<std::jthread> callers(2);
  for (std::jthread& caller : callers) {
    caller = std::jthread([](const std::stop_token& stop) {
      while (!stop.stop_requested()) EXPECT_TRUE(runs_properly(8, 70));
    });
  }
  for (int turn = 0; turn < 10; ++turn) {
    const KeptTeam team;
    if (turn % 2 == 1) {
      EXPECT_TRUE(runs_properly(4, 70));
    }
    const pid_t child = fork();
#ifdef MARQUET_THREAD_SANITIZER
    // It can't follow threads that such a child starts.
    if (child == 0) pretend_pool_has_cores(1);
    if (child == 0) _exit(runs_properly(9, 200) ? 0 : 1);
#else
    if (child == 0) _exit(distinct(gather(9)) == 9 && runs_properly(9, 200) ? 0 : 1);
#endif
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

TEST(SimulatedThreads, PlayEveryWorkerOnTheCallingThreadAndOutOfOrder) {
  const SimulatedThreads simulation;
  for (const int64_t tasks : {2, 17, 40}) EXPECT_TRUE(runs_properly(17, tasks));
  std::set<int> workers;
  std::vector<int64_t> order;
  Threads(64).for_each(100, [&](int64_t task, int worker) {
    workers.insert(worker);
    order.push_back(task);
  });
  EXPECT_EQ(workers.size(), 64);
  EXPECT_FALSE(std::ranges::is_sorted(order));
}

}  // namespace
}  // namespace marquet::testing
