// Counts, and on request fails, every allocation in the process.

#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "marquet/marquet.hpp"
#include "sample_tensors.hpp"

namespace {

std::atomic<int64_t> allocations{0};
std::atomic<int64_t> live{0};
std::atomic<int64_t> failing{-1};

void* counted_allocation(size_t bytes, size_t alignment) {
  if (allocations++ == failing) throw std::bad_alloc();
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, bytes) != 0) throw std::bad_alloc();
  ++live;
  return memory;
}

void counted_release(void* memory) {
  live -= memory != nullptr;
  std::free(memory);
}

}  // namespace

void* operator new(size_t bytes) { return counted_allocation(bytes, 16); }
void* operator new(size_t bytes, std::align_val_t alignment) {
  return counted_allocation(bytes, static_cast<size_t>(alignment));
}
void operator delete(void* memory) noexcept { counted_release(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { counted_release(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { counted_release(memory); }
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  counted_release(memory);
}

namespace marquet::testing {
namespace {

using Ints = std::vector<int64_t>;

// Convolutions of three kinds, views, pooling, a normalisation and a classifier, with two outputs.
Builder small_network(int64_t batch, int64_t side) {
  Builder net;
  uint64_t seed = 0;
  const auto weights = [&](const Shape& shape) { return net.constant(whole_numbers(shape, ++seed)); };
  const Attributes same{{"pads", Ints{1, 1, 1, 1}}};
  Symbol x = net.input("image", DType::kFloat32, {batch, 3, side, side});
  x = net.op("Relu", {net.op("Conv", {x, weights({32, 3, 3, 3}), weights({32})}, same)});
  const std::vector<Symbol> halves = net.op_with_outputs(2, "Split", {x}, {{"axis", 1}});
  const Symbol dense = net.op("Conv", {halves[0], weights({16, 16, 3, 3})}, same);
  const Symbol depthwise = net.op("Conv", {halves[1], weights({16, 1, 3, 3})}, {same[0], {"group", 16}});
  x = net.op("Add", {net.op("Concat", {dense, depthwise}, {{"axis", 1}}), x});
  x = net.op("MaxPool", {x}, {{"kernel_shape", Ints{2, 2}}, {"strides", Ints{2, 2}}});
  net.output("features", x);
  const Ints spatial{2, 3};
  x = net.op("ReduceMean", {x, net.constant(TensorView(spatial, {2}))}, {{"keepdims", 0}});
  x = net.op("MatMul", {net.op("LayerNormalization", {x, weights({32})}), weights({32, 10})});
  net.output("scores", net.op("Softmax", {x}));
  return net;
}

TEST(AWarmRun, OfAStaticModelAllocatesNothing) {
  for (const char* backend : {"cpu", "reference"}) {
    for (const int threads : {1, 2}) {
      const Model model = Model::build(small_network(1, 48), {.backends = {backend}, .threads = threads});
      const Tensor image = whole_numbers({1, 3, 48, 48}, 7);
      const Tensor features(DType::kFloat32, {1, 32, 24, 24});
      const Buffer scores = model.allocate("scores");
      const Bindings inputs{{"image", image}};
      const Bindings outputs{{"features", features}, {"scores", scores}};
      const int64_t cold = allocations;
      model.run_into(inputs, outputs);
      const int64_t warm = allocations;
      for (int run = 0; run < 3; ++run) model.run_into(inputs, outputs);
      EXPECT_EQ(allocations - warm, 0) << backend << " on " << threads;
      EXPECT_GT(warm, cold);
      EXPECT_EQ(values_of(features), values_of(model.run(inputs).at("features")));
    }
  }
}

TEST(AFailedAllocation, AtAnyPointOfALoadLeaksNothing) {
  const Builder net = small_network(1, 4);
  const Options options{.threads = 1};
  Model::build(net, options);
  const int64_t before = live;
  for (int64_t point = 0;; ++point) {
    failing = allocations + point;
    try {
      Model::build(net, options);
      if (allocations <= failing) break;
    } catch (const std::bad_alloc&) {
      failing = -1;
    }
    ASSERT_EQ(live, before) << point;
  }
  failing = -1;
}

TEST(AFailedAllocation, AtAnyPointOfARunLeavesTheModelWorkingAndLeaksNothing) {
  const Builder net = small_network(-1, 4);
  const Options options{.threads = 1};
  const Tensor image = whole_numbers({2, 3, 4, 4}, 7);
  const Bindings inputs{{"image", image}};
  const std::vector<float> expected = values_of(Model::build(net, options).run(inputs).at("features"));
  const int64_t before = live;
  for (int64_t point = 0, reached = 1; reached != 0; ++point) {
    {
      const Model model = Model::build(net, options);
      failing = allocations + point;
      try {
        model.run(inputs);
        reached = allocations > failing;
      } catch (const std::bad_alloc&) {
        reached = 1;
      }
      failing = -1;
      ASSERT_EQ(values_of(model.run(inputs).at("features")), expected) << point;
    }
    ASSERT_EQ(live, before) << point;
  }
}

}  // namespace
}  // namespace marquet::testing
