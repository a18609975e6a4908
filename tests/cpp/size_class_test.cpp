// How often backends lower, as shapes and buffers change.

#include <gtest/gtest.h>

#include <atomic>
#include <future>

#include "api/model.hpp"
#include "backend_api/builtin.hpp"
#include "backend_api/groups.hpp"
#include "graph/views.hpp"
#include "marquet/builder.hpp"

namespace marquet {
namespace {

// The cpu backend, watched.
class Spy final : public Backend {
 public:
  explicit Spy(bool can_resize) : resizes_(can_resize) {}

  std::string name() const override { return "cpu"; }
  std::string refusal(const Graph& graph, const Node& node) const override {
    return cpu_->refusal(graph, node);
  }
  std::vector<ValueId> rewrite(GraphBuilder& builder, const Node& node) const override {
    return cpu_->rewrite(builder, node);
  }
  bool takes_groups() const override { return true; }
  bool accepts(const Graph& graph, const Group& group) const override { return cpu_->accepts(graph, group); }
  bool resizes() const override { return resizes_; }
  void lower(Lowering& lowering) override {
    ++lowerings;
    if (on_lower) on_lower();
    cpu_->lower(lowering);
  }
  std::unique_ptr<Kernel> copy_kernel(const StridedCopy& copy) override {
    largest_copy = std::max<int64_t>(largest_copy, element_count(copy.shape));
    return cpu_->copy_kernel(copy);
  }

  std::atomic<int> lowerings = 0;
  std::atomic<int64_t> largest_copy = 0;  // In elements.
  std::function<void()> on_lower;

 private:
  std::unique_ptr<Backend> cpu_ = make_cpu_backend({});
  bool resizes_;
};

constexpr int64_t kHeads = 2;
constexpr int64_t kWidth = 8;
constexpr int64_t kHidden = kHeads * kWidth;

Tensor filled(const Shape& shape) {
  Tensor tensor(DType::kFloat32, shape);
  int next = 0;
  for (float& element : tensor.mutable_data<float>()) element = static_cast<float>(next++ * 7 % 11 - 5) / 16;
  return tensor;
}

Symbol list(Builder& builder, const Ints& values) {
  return builder.constant(Tensor::copy_of(TensorView(values, {std::ssize(values)})));
}

Symbol project(Builder& builder, Symbol x) {
  return builder.op("MatMul", {x, builder.constant(filled({kHidden, kHidden}))});
}

Model build(const Builder& builder, const std::shared_ptr<Spy>& spy, const Options& options = {}) {
  return make_model(Builder::Impl::model_of(builder), Compiler({{"cpu", spy}}, options));
}

// One layer, with attention as exporters write it or as the operator.
Builder decoder(bool is_exported) {
  Builder builder;
  const Symbol x = builder.input("x", DType::kFloat32, {1, -1, kHidden});
  const Symbol past_keys = builder.input("past.key", DType::kFloat32, {1, kHeads, -1, kWidth});
  const Symbol past_values = builder.input("past.value", DType::kFloat32, {1, kHeads, -1, kWidth});
  const Attributes swap{{"perm", Ints{0, 2, 1, 3}}};
  const auto heads = [&] {
    const Symbol front = builder.op("Shape", {x}, {{"end", int64_t{2}}});
    const Symbol shape = builder.op("Concat", {front, list(builder, {-1, kWidth})}, {{"axis", int64_t{0}}});
    return builder.op("Transpose", {builder.op("Reshape", {project(builder, x), shape})}, swap);
  };
  std::vector<Symbol> results;
  if (is_exported) {
    const Symbol keys = builder.op("Concat", {past_keys, heads()}, {{"axis", int64_t{2}}});
    const Symbol values = builder.op("Concat", {past_values, heads()}, {{"axis", int64_t{2}}});
    const Symbol scores =
        builder.op("MatMul", {heads(), builder.op("Transpose", {keys}, {{"perm", Ints{0, 1, 3, 2}}})});
    results = {builder.op("MatMul", {builder.op("Softmax", {scores}), values}), keys, values};
  } else {
    results =
        builder.op_with_outputs(3, "Attention", {heads(), heads(), heads(), Symbol(), past_keys, past_values},
                                {{"is_causal", int64_t{1}}});
  }
  const Symbol joined =
      builder.op("Reshape", {builder.op("Transpose", {results[0]}, swap), builder.op("Shape", {x})});
  builder.output("y", builder.op("Add", {project(builder, joined), x}));
  builder.output("present.key", results[1]);
  builder.output("present.value", results[2]);
  return builder;
}

TEST(SizeClass, AThousandTokensSelectTwiceAndCopyNoOldEntry) {
  for (const bool is_exported : {true, false}) {
    for (const int64_t prompt : {1, 20}) {
      const auto spy = std::make_shared<Spy>(true);
      const Model model = build(decoder(is_exported), spy, {.carry = {{"present.*", "past.*"}}});
      model.run({{"x", filled({1, prompt, kHidden})}});
      spy->largest_copy = 0;
      const Tensor token = filled({1, 1, kHidden});
      for (int i = 0; i < 1000; ++i) model.run({{"x", token}});
      EXPECT_LE(spy->lowerings, 2) << is_exported << " " << prompt;
      EXPECT_LE(spy->largest_copy, kHidden) << is_exported << " " << prompt;
      const Outputs cache = model.run({{"x", token}}, {.outputs = {"present.key"}});
      EXPECT_EQ(cache.at("present.key").shape(), (Shape{1, kHeads, prompt + 1001, kWidth}));
    }
  }
}

Builder layer() {
  Builder builder;
  const Symbol x = builder.input("x", DType::kFloat32, {-1, kHidden});
  builder.output("y", builder.op("Softmax", {project(builder, builder.op("Tanh", {x}))}));
  return builder;
}

TEST(SizeClass, ABackendThatCannotResizeIsLoweredOnceForAShape) {
  const auto spy = std::make_shared<Spy>(false);
  const Model model = build(layer(), spy);
  const Tensor dense = filled({5, kHidden});
  std::vector<std::byte> memory(4096);
  const std::vector<TensorView> layouts{
      TensorView(DType::kFloat32, memory.data(), {5, kHidden}, {kHidden + 3, 1}),
      TensorView(DType::kFloat32, memory.data(), {5, kHidden}, {1, 5}),
      TensorView(DType::kFloat32, memory.data() + 1, {5, kHidden})};
  std::vector<Tensor> results;
  for (const TensorView& layout : layouts) {
    copy_tensor(dense, layout);
    results.push_back(model.run({{"x", layout}}).at("y"));
    model.run_into({{"x", dense}}, {{"y", layout}});
    results.push_back(Tensor::copy_of(layout));
  }
  model.explain({{"x", {5, kHidden}}});
  model.profile({{"x", dense}});
  const Tensor wanted = model.run({{"x", dense}}).at("y");
  EXPECT_EQ(spy->lowerings, 1);
  for (const Tensor& result : results)
    EXPECT_TRUE(std::ranges::equal(result.data<float>(), wanted.data<float>()));
  model.run({{"x", filled({6, kHidden})}});
  EXPECT_EQ(spy->lowerings, 2);
}

TEST(SizeClass, ASliceWhoseStartChangesIsNotSelectedAgain) {
  Builder builder;
  const Symbol start = builder.input("start", DType::kInt64, {1});
  const Tensor table = filled({100, kHidden});
  const Symbol rows =
      builder.op("Slice", {builder.constant(table), start, builder.op("Add", {start, list(builder, {4})})});
  builder.output("y", builder.op("Neg", {rows}));
  const auto spy = std::make_shared<Spy>(true);
  const Model model = build(builder, spy);
  int after_the_first = 0;
  for (int64_t first = 0; first < 96; ++first) {
    const Outputs outputs = model.run({{"start", TensorView(DType::kInt64, &first, {1})}});
    EXPECT_EQ(outputs.at("y").data<float>()[3], -table.data<float>()[first * kHidden + 3]);
    if (first == 0) after_the_first = spy->lowerings;
  }
  EXPECT_EQ(spy->lowerings, after_the_first);
}

TEST(SizeClass, ACallerThatIsSelectingStallsNoOther) {
  const auto spy = std::make_shared<Spy>(true);
  const Model model = build(layer(), spy);
  std::promise<void> entered;
  std::promise<void> released;
  std::atomic<bool> is_first = true;
  spy->on_lower = [&] {
    if (!is_first.exchange(false)) return;
    entered.set_value();
    released.get_future().wait();
  };
  auto stalled = std::async(std::launch::async, [&] { model.run({{"x", filled({1, kHidden})}}); });
  entered.get_future().wait();
  for (const int64_t rows : {1, 7, 9})
    EXPECT_NO_THROW(model.run({{"x", filled({rows, kHidden})}}, {.timeout = 60}));
  released.set_value();
  stalled.get();
}

}  // namespace
}  // namespace marquet
