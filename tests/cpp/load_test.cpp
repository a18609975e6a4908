// Many callers, many loads and idle time. MARQUET_LOAD_RUNS sets how many runs the callers share, and a tenth
// as many models are loaded.

#include <gtest/gtest.h>
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <thread>

#include "marquet/marquet.hpp"
#include "sample_tensors.hpp"

namespace marquet::testing {
namespace {

using Ints = std::vector<int64_t>;

int64_t run_count() {
  const char* given = std::getenv("MARQUET_LOAD_RUNS");
  return given == nullptr ? 4000 : std::stoll(given);
}

// Packed weights, views, and a second segment after an operator whose result's shape depends on data.
Builder network() {
  Builder net;
  const Symbol x = net.input("x", DType::kFloat32, {1, 8, -1, -1});
  const Symbol weights = net.constant(whole_numbers({16, 8, 3, 3}, 1));
  const Symbol y =
      net.op("Relu", {net.op("Conv", {x, weights}, {{"pads", Ints{1, 1, 1, 1}}})}, {}, {.name = "inner"});
  const Symbol both = net.op("Concat", {y, net.op("Neg", {y})}, {{"axis", 1}});
  net.output("y", net.op("Softmax", {both}, {{"axis", 1}}));
  net.output("places", net.op("Neg", {net.op("NonZero", {x})}));
  return net;
}

bool same_bits(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && std::memcmp(a.address(), b.address(), a.bytes()) == 0;
}

int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

int64_t entries_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), std::filesystem::directory_iterator());
}

int64_t mappings_of(const std::string& path) {
  std::ifstream maps("/proc/self/maps");
  int64_t count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find(path) != std::string::npos;
  return count;
}

TEST(ManyShapes, KeepABoundedNumberOfBytesInPlans) {
  Builder builder;
  const Symbol x = builder.input("x", DType::kFloat32, {-1});
  builder.output("y", builder.op("Softmax", {builder.op("Tanh", {x})}));
  const Model model = Model::build(builder);
  const std::vector<float> zeros(10'000);
  const int64_t before = heap_bytes();
  for (int64_t length = std::ssize(zeros); length > 0; --length)
    model.run({{"x", TensorView(DType::kFloat32, zeros.data(), {length})}});
  EXPECT_LT(heap_bytes() - before, 8 << 20);
}

TEST(SixteenCallers, WithManyShapesGetALoneCallersBitsInFlatMemory) {
  constexpr int kCallers = 16;
  constexpr int kShapes = 50;
  const Model lone = Model::build(network(), {.threads = 2});
  const RunOptions with_inner{.outputs = {"y", "places", "inner"}};
  std::vector<Tensor> inputs;
  std::vector<Outputs> expected;
  for (int i = 0; i < kShapes; ++i) {
    inputs.push_back(whole_numbers({1, 8, 1 + i % 9, 1 + i / 3}, i));
    expected.push_back(lone.run({{"x", inputs.back()}}, with_inner));
  }

  const Model shared = Model::build(network(), {.threads = 2});
  std::atomic<int64_t> wrong = 0;
  const auto call = [&](uint64_t state, int64_t runs) {
    for (int64_t run = 0; run < runs; ++run) {
      state = state * 6364136223846793005 + 1442695040888963407;
      const size_t shape = (state >> 33) % kShapes;
      const Bindings given{{"x", inputs[shape]}};
      const Outputs found = run % 16 == 0   ? shared.run(given, with_inner)
                            : run % 16 == 1 ? shared.context().run(given)
                                            : shared.run(given);
      for (const auto& [name, tensor] : found) wrong += !same_bits(tensor, expected[shape].at(name));
    }
  };
  const auto crowd = [&](int64_t runs) {
    std::vector<std::jthread> callers;
    callers.reserve(kCallers);
    for (int caller = 0; caller < kCallers; ++caller)
      callers.emplace_back(call, caller + runs, runs / kCallers);
  };
  crowd(run_count() / 4);
  for (const Tensor& input : inputs) {
    shared.run({{"x", input}}, with_inner);
    shared.run({{"x", input}});
  }
  const int64_t warm = heap_bytes();
  crowd(run_count());
  EXPECT_EQ(wrong, 0);
  // Callers that had not yet overlapped may each add a session with its arena.
  EXPECT_LT(heap_bytes() - warm, kCallers * 100'000);
  std::printf("the heap went from %lld to %lld bytes\n", static_cast<long long>(warm),
              static_cast<long long>(heap_bytes()));
}

// y = x * w, with 4 floats in w.
std::string onnx_model(float weight) {
  const auto field = [](int tag, const std::string& bytes) {
    return std::string{static_cast<char>(tag << 3 | 2), static_cast<char>(bytes.size())} + bytes;
  };
  const float weights[] = {weight, weight, weight, weight};
  const std::string node = field(1, "x") + field(1, "w") + field(2, "y") + field(4, "Mul");
  const std::string initializer =
      "\x08\x04\x10\x01" + field(8, "w") + field(9, {reinterpret_cast<const char*>(weights), sizeof weights});
  const std::string input = field(1, "x") + field(2, field(1, "\x08\x01"));
  const std::string graph =
      field(1, node) + field(5, initializer) + field(11, input) + field(12, field(1, "y"));
  return "\x08\x08" + field(7, graph) + field(8, "\x10\x11");
}

class AModelFile : public ::testing::Test {
 protected:
  AModelFile() { save(2); }
  ~AModelFile() override { std::remove(path_.c_str()); }

  void save(float weight) const {
    std::ofstream(path_ + ".new") << onnx_model(weight);
    std::filesystem::rename(path_ + ".new", path_);
  }
  static float weight_of(const Model& model) {
    const std::vector<float> ones(4, 1);
    return model.run({{"x", TensorView(ones, {4})}})[0].data<float>()[3];
  }

  std::string path_ = ::testing::TempDir() + "marquet_load_test_" + std::to_string(getpid());
};

TEST_F(AModelFile, CanBeReplacedOrDeletedAfterLoading) {
  const Model first = Model::load(path_, {.map_weights = true});
  save(3);
  const Model second = Model::load(path_);
  std::filesystem::remove(path_);
  EXPECT_EQ(weight_of(first), 2);
  EXPECT_EQ(weight_of(second), 3);
}

TEST_F(AModelFile, LoadedManyTimesLeavesNoMemoryMappingDescriptorOrThreadBehind) {
  const Tensor x = whole_numbers({1, 8, 12, 12}, 1);
  const auto load = [&](int64_t times) {
    for (int64_t i = 0; i < times; ++i) {
      const Model model = Model::load(path_, {.map_weights = i % 2 == 0});
      ASSERT_EQ(weight_of(model), 2);
      Model::build(network(), {.threads = 2}).run({{"x", x}});
    }
  };
  load(50);
  const int64_t descriptors = entries_in("/proc/self/fd");
  const int64_t threads = entries_in("/proc/self/task");
  const int64_t heap = heap_bytes();
  load(run_count() / 10);
  // The C library's own caches count as in use, and vary by a little.
  EXPECT_LT(heap_bytes() - heap, 8192);
  std::printf("the heap went from %lld to %lld bytes\n", static_cast<long long>(heap),
              static_cast<long long>(heap_bytes()));
  EXPECT_EQ(entries_in("/proc/self/fd"), descriptors);
  EXPECT_LE(entries_in("/proc/self/task"), threads);
  EXPECT_EQ(mappings_of(path_), 0);
}

TEST(AModelWithManyThreads, StartsNoMoreThanThereAreCoresAndUsesNoCpuWhenIdle) {
  const int64_t before = entries_in("/proc/self/task");
  const Model model = Model::build(network(), {.threads = 1024});
  model.run({{"x", whole_numbers({1, 8, 128, 128}, 1)}});
  EXPECT_LT(entries_in("/proc/self/task") - before, std::thread::hardware_concurrency());
  // Each thread spins for under a millisecond, whenever it gets its core, and must then be asleep.
  const auto is_quiet = [] {
    const std::clock_t start = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return std::clock() - start < CLOCKS_PER_SEC / 1000;
  };
  int tries = 50;
  while (tries > 0 && !is_quiet()) --tries;
  EXPECT_GT(tries, 0);
}

// Rounding, and whether results that are too small to be normal are flushed to zero.
std::pair<int, bool> float_mode() {
  volatile float tiny = std::numeric_limits<float>::min();
  volatile float half = tiny / 2;
  return {std::fegetround(), half == 0};
}

TEST(TheFloatingPointMode, IsLeftAsItWasAndNoCallersModeReachesAnother) {
  const Tensor x = whole_numbers({1, 8, 64, 64}, 1);
  const auto run = [&] { return Model::build(network(), {.threads = 2}).run({{"x", x}})[0]; };
  const Tensor expected = run();
  EXPECT_EQ(float_mode(), std::pair(FE_TONEAREST, false));
  std::fesetround(FE_UPWARD);
  run();
  const std::pair<int, bool> after = float_mode();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(after, std::pair(FE_UPWARD, false));
  for (int repeat = 0; repeat < 10; ++repeat) EXPECT_TRUE(same_bits(run(), expected));
}

}  // namespace
}  // namespace marquet::testing
