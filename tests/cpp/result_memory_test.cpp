// The memory of large results is used again once the caller has dropped it, and never before.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <thread>
#include <vector>

#include "marquet/marquet.hpp"

namespace marquet::testing {
namespace {

// Past the size from which the C library maps and unmaps each block.
constexpr int64_t kFloats = 9 << 20;

class ALargeResult : public ::testing::Test {
 protected:
  ALargeResult() {
    Builder net;
    net.output("y", net.op("Relu", {net.input("x", DType::kFloat32, {-1})}));
    model = Model::build(net, {.threads = 1});
  }

  // Its first and last elements hold the mark.
  Tensor run(float mark, int64_t count = kFloats) {
    input_.front() = input_[count - 1] = mark;
    return model->run({{"x", TensorView(DType::kFloat32, input_.data(), {count})}})[0];
  }
  static bool has_mark(const Tensor& result, float mark) {
    return result.data<float>().front() == mark && result.data<float>().back() == mark;
  }

  // Its address alone would not show that memory was kept, since the system hands out the same ones again.
  static bool is_in_memory(const void* result) {
    const uintptr_t page = sysconf(_SC_PAGESIZE);
    unsigned char resident = 0;
    char* const start = static_cast<char*>(const_cast<void*>(result));
    return mincore(start - reinterpret_cast<uintptr_t>(start) % page, page, &resident) == 0 &&
           (resident & 1) != 0;
  }
  static bool frees_at_once() {
    const void* address = nullptr;
    {
      const Tensor tensor(DType::kFloat32, {kFloats});
      tensor.mutable_data<float>()[0] = 1;
      address = tensor.address();
    }
    return !is_in_memory(address);
  }

  std::optional<Model> model;

 private:
  std::vector<float> input_ = std::vector<float>(kFloats);
};

TEST_F(ALargeResult, LiesWhereADroppedOneLay) {
  const void* const first = run(1).address();
  EXPECT_TRUE(is_in_memory(first));
  const Tensor second = run(2, kFloats - 1000);
  EXPECT_EQ(second.address(), first);
  EXPECT_TRUE(has_mark(second, 2));
}

TEST_F(ALargeResult, TakesTurnsWithTheOneThatIsStillHeld) {
  Tensor held = run(1);
  const void* const places[] = {held.address(), (held = run(2)).address()};
  for (int turn = 0; turn < 4; ++turn) {
    EXPECT_TRUE(is_in_memory(places[turn % 2]));
    held = run(3);
    EXPECT_EQ(held.address(), places[turn % 2]);
  }
}

TEST_F(ALargeResult, IsLeftAloneWhileACopyOfItsTensorLives) {
  std::optional<Tensor> original = run(1);
  const Tensor copy = *original;
  original.reset();
  for (int turn = 0; turn < 3; ++turn) EXPECT_NE(run(2).address(), copy.address());
  model.reset();
  EXPECT_TRUE(has_mark(copy, 1));
}

TEST_F(ALargeResult, MayBeDroppedOnAnotherThread) {
  for (int mark = 1; mark <= 4; ++mark) {
    const std::jthread reader([mark, result = run(mark)] { EXPECT_TRUE(has_mark(result, mark)); });
    EXPECT_TRUE(has_mark(run(-mark), 0));
  }
}

TEST_F(ALargeResult, IsKeptOnlyAsFarAsTheLastRunNeededIt) {
  if (!frees_at_once()) GTEST_SKIP() << "this allocator keeps freed memory itself";
  std::vector<Tensor> results;
  std::vector<const void*> places(3);
  for (const void*& place : places) place = results.emplace_back(run(1)).address();
  results.clear();
  EXPECT_EQ(std::ranges::count_if(places, is_in_memory), 1);
  run(1, 100);
  EXPECT_EQ(std::ranges::count_if(places, is_in_memory), 0);
}

TEST_F(ALargeResult, IsFreedWithItsModelOrAfterIt) {
  if (!frees_at_once()) GTEST_SKIP() << "this allocator keeps freed memory itself";
  std::optional<Tensor> held = run(1);
  const void* const places[] = {held->address(), run(2).address()};
  model.reset();
  EXPECT_TRUE(is_in_memory(places[0]));
  EXPECT_FALSE(is_in_memory(places[1]));
  held.reset();
  EXPECT_FALSE(is_in_memory(places[0]));
}

}  // namespace
}  // namespace marquet::testing
