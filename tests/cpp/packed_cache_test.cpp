// The cache of packed weights and their budget, when several threads lower at once.

#include "compile/packed_cache.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>

#include "base/interruption.hpp"
#include "base/memory_budget.hpp"

namespace marquet::testing {
namespace {

class PackedCacheTest : public ::testing::Test {
 protected:
  int find(std::string_view tag, const std::function<int()>& make) {
    return *std::static_pointer_cast<const int>(
        cache_.find({constant_}, tag, [&] { return std::make_shared<int>(make()); }));
  }

  // Runs `body` while another thread is in the middle of making "slow", which becomes 1.
  void while_slow_is_made(const std::function<void()>& body) {
    std::latch started(1);
    std::latch may_finish(1);
    const std::jthread maker([&] {
      find("slow", [&] {
        started.count_down();
        may_finish.wait();
        return 1;
      });
    });
    started.wait();
    body();
    may_finish.count_down();
  }

  PackedCache cache_;
  ConstantPtr constant_ = std::make_shared<Constant>(Tensor(DType::kUint8, {1}));
};

TEST_F(PackedCacheTest, MakesEachEntryOnceForAllThreads) {
  std::atomic<int> made = 0;
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&] {
      for (int entry = 0; entry < 200; ++entry) {
        const auto make = [&] {
          ++made;
          std::this_thread::yield();
          return entry;
        };
        EXPECT_EQ(find(std::to_string(entry), make), entry);
        if (entry % 50 == 0) cache_.purge();
      }
    });
  }
  threads.clear();
  EXPECT_EQ(made, 200);
}

TEST_F(PackedCacheTest, WaitsOnlyForTheSameEntryAndCanBeCancelledThere) {
  while_slow_is_made([&] {
    EXPECT_EQ(find("other", [] { return 2; }), 2);
    const std::function<bool()> always = [] { return true; };
    EXPECT_THROW(Interruption::during("the wait", 0, always, [&] { return find("slow", [] { return 3; }); }),
                 Cancelled);
  });
  EXPECT_EQ(find("slow", [] { return 4; }), 1);
}

TEST_F(PackedCacheTest, AForkedChildMakesWhatALostThreadHadBegun) {
  while_slow_is_made([&] {
    const pid_t child = fork();
    if (child == 0) _exit(find("slow", [] { return 5; }));
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_EQ(WEXITSTATUS(status), 5);
  });
}

TEST_F(PackedCacheTest, TriesAgainAfterAFailureAndAllowsACallFromInside) {
  EXPECT_THROW(find("a", []() -> int { throw std::bad_alloc(); }), std::bad_alloc);
  EXPECT_EQ(find("a", [&] { return 10 + find("a", [] { return 6; }); }), 6);
}

TEST_F(PackedCacheTest, ForgetsWhatWasMadeFromAConstantThatHasGone) {
  const std::weak_ptr<const void> packed =
      cache_.find({constant_}, "a", [] { return std::make_shared<int>(); });
  cache_.purge();
  EXPECT_FALSE(packed.expired());
  constant_.reset();
  cache_.purge();
  EXPECT_TRUE(packed.expired());
}

TEST(MemoryBudget, IsNeverPassedByThreadsThatRace) {
  const MemoryBudget budget(100);
  const auto draw = [&] {
    const MemoryBudget::Scope scope(budget);
    for (int i = 0; i < 5000; ++i) {
      try {
        const std::shared_ptr<void> charge = MemoryBudget::charge(60);
        EXPECT_EQ(budget.held(), 60);
      } catch (const LimitExceeded&) {
        continue;
      }
    }
  };
  const std::jthread other(draw);
  draw();
}

}  // namespace
}  // namespace marquet::testing
