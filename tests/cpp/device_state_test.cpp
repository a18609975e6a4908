// States and caches that stay in a device's memory.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "backend_api/builtin.hpp"
#include "mock_backend.hpp"
#include "sketch.hpp"

namespace marquet::testing {
namespace {

ChosenBackend reference() { return {"reference", make_reference_backend({})}; }

// `npu` runs all of a model that carries "after" to "before", and has one other input and one other output.
class OnADevice : public ::testing::Test {
 protected:
  void load_sum() {
    const ValueId x = sketch.input({2, 3, 5});
    load(sketch.op("Add", {sketch.op("Neg", {sketch.state({2, 3, 5}, "before")}), x}, "after"));
  }

  void load_cache(int64_t heads, int64_t entries) {
    const ValueId added = sketch.op("Neg", {sketch.input({heads, entries, 1})});
    load(sketch.node("Concat", {sketch.state({heads, kUnknown, 1}, "before"), added}, {{"axis", int64_t{1}}},
                     "after")[0]);
  }

  void load(ValueId after) {
    sketch.output(after);
    sketch.output(sketch.op("Sub", {sketch.op("Relu", {after}), after}, "last"));
    const Options options{.carry = {{"after", "before"}}};
    npu.kinds = {
        mock_kind({.id = "npu", .views = true, .transfers = true, .export_sources = exports}, meter)};
    npu.on_step = [this](const std::string& node) {
      copies += node.empty();
      if (node == "last" && std::exchange(fails, false)) throw BackendError("the device stumbles");
    };
    model.emplace(sketch.on({mock_backend(npu, meter)}, options));
    peer.emplace(sketch.on({reference()}, options));
  }

  // Returns how many transfers it took beside the input's and the output's.
  int64_t run() {
    meter->transfers.clear();
    copies = 0;
    EXPECT_TRUE(same_values(model->run(sketch.inputs()), peer->run(sketch.inputs())));
    return meter->transfers - 2;
  }

  // The strategies that the report gives for the state and its next value.
  std::string strategies(const std::map<std::string, Shape>& shapes = {}) {
    const nlohmann::json report = nlohmann::json::parse(model->explain(shapes));
    std::string found;
    for (const nlohmann::json& row : report["buffers"]) {
      if (row["tensor"] == "before" || row["tensor"] == "after")
        found += row["strategy"].get<std::string>() + " ";
    }
    return found;
  }

  static bool holds_in_a_child(const std::function<void()>& check) {
    const pid_t child = fork();
    if (child == 0) {
      check();
      _exit(HasFailure());
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0;
  }

  void fail_a_run() {
    fails = true;
    EXPECT_THROW(model->run(sketch.inputs()), BackendError);
  }

  std::shared_ptr<Meter> meter = std::make_shared<Meter>();
  MockSpec npu{.name = "npu", .deferred = true, .has_copy_kernel = true};
  Sketch sketch;
  std::optional<Model> model;
  std::optional<Model> peer;
  int copies = 0;  // By the device's own kernel, in the latest run.
  bool fails = false;
  uint32_t exports = 0;
};

TEST_F(OnADevice, AStateIsUploadedOnceAndOutlastsFailedRuns) {
  load_sum();
  EXPECT_EQ(run(), 1);
  const int64_t buffers = meter->buffers;
  for (int i = 0; i < 3; ++i) {
    fail_a_run();
    EXPECT_EQ(run(), 0);
    EXPECT_EQ(copies, 0);
  }
  EXPECT_EQ(meter->buffers, buffers);
  EXPECT_TRUE(same_values(model->clone().run(sketch.inputs()), peer->clone().run(sketch.inputs())));
  EXPECT_EQ(run(), 0);
  model->reset();
  peer->reset();
  EXPECT_EQ(run(), 1);
  model.reset();
  EXPECT_EQ(meter->buffers, 0);
}

TEST_F(OnADevice, AStateThatIsAlsoWrittenToTheCallersBufferStaysThere) {
  load_sum();
  const Tensor next(DType::kFloat32, {2, 3, 5});
  const RunOptions options{.outputs = {"after"}, .out = {{"after", next}}};
  for (const int64_t transfers : {3, 2, 2}) {
    meter->transfers.clear();
    EXPECT_TRUE(same_values(model->run(sketch.inputs(), options),
                            peer->run(sketch.inputs(), {.outputs = {"after"}})));
    EXPECT_EQ(meter->transfers, transfers);
  }
}

TEST_F(OnADevice, AForkedChildMovesAStateToBuffersOfItsOwn) {
  load_sum();
  run();
  EXPECT_TRUE(holds_in_a_child([&] {
    EXPECT_EQ(run(), 2);
    EXPECT_EQ(run(), 0);
  }));
}

TEST_F(OnADevice, AForkedChildDoesNotTrustAStateInItsParentsDescriptor) {
  exports = kDescriptor;
  load_sum();
  run();
  EXPECT_TRUE(holds_in_a_child([&] {
    EXPECT_THROW(model->run(sketch.inputs()), BackendError);
    model->reset();
    peer->reset();
    run();
  }));
  EXPECT_EQ(run(), 0);
}

TEST_F(OnADevice, AStateLiesInTheLayoutThatItsStepsAskFor) {
  npu.channels_last = true;
  npu.stride_multiples = {1, 16, 1};
  load_sum();
  EXPECT_EQ(strategies(), "direct direct ");
  run();
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(run(), 0);
    EXPECT_EQ(copies, 0);
  }
}

TEST_F(OnADevice, ACacheIsAppendedToInPlaceAndCopiedThereWhenItOutgrowsItsRoom) {
  npu.strided = kAllAxes;
  load_cache(2, 400);
  std::vector<int> all_copies;
  for (int i = 0; i < 7; ++i) {
    fail_a_run();
    EXPECT_EQ(run(), 0);
    all_copies.push_back(copies);
  }
  // The first room has 1040 entries, and the second 2400.
  EXPECT_EQ(all_copies, (std::vector{0, 0, 1, 0, 0, 0, 1}));
}

TEST_F(OnADevice, ACacheOfOneHeadNeedsNeitherStridesNorACopyKernel) {
  npu.has_copy_kernel = false;
  load_cache(1, 2);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(run(), 0);
}

TEST_F(OnADevice, ACacheWhoseReadersNeedItDenseGoesToASecondBuffer) {
  load_cache(2, 3);
  EXPECT_EQ(strategies({{"before", {2, 6, 1}}}), "direct direct ");
  for (int i = 0; i < 4; ++i) {
    fail_a_run();
    EXPECT_EQ(run(), 0);
  }
}

TEST(RandomGraphs, WithAStateEqualTheReferenceRunAfterRun) {
  int on_device = 0;
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const Sketch sketch = random_sketch(dice, {.nodes = 3 + seed % 10});
    Options options;
    for (const auto& [name, tensor] : sketch.expected()) {
      if (tensor.shape() == sketch.inputs()[0].tensor.shape() && name != "in0")
        options.carry = {{name, "in0"}};
    }
    if (options.carry.empty()) continue;
    const Bindings inputs(sketch.inputs().begin() + 1, sketch.inputs().end());
    const auto meter = std::make_shared<Meter>();
    std::vector<ChosenBackend> backends;
    for (const char* name : {"a", "b"}) {
      const MemoryKind::Traits traits{.id = name,
                                      .views = !dice.one_in(4),
                                      .in_place = true,
                                      .mappable = dice.one_in(2),
                                      .transfers = true,
                                      .import_sources = dice.one_in(3) ? kHostPointer : 0U};
      MockSpec spec{.name = name,
                    .kinds = {mock_kind(traits, meter, dice.one_in(4) ? "Add" : "")},
                    .deferred = dice.one_in(2),
                    .channels_last = dice.one_in(3),
                    .has_copy_kernel = dice.one_in(2),
                    .strided = static_cast<AxisMask>(dice.below(8))};
      if (dice.one_in(3)) spec.stride_multiples = {1, 4, 1};
      for (const Node& node : sketch.graph().nodes) {
        if (dice.one_in(4)) spec.failed_nodes.push_back(node.name);
      }
      backends.push_back(mock_backend(std::move(spec), meter));
    }
    backends.push_back({"cpu", make_cpu_backend({})});
    Model model = sketch.on(backends, options);
    const Model peer = sketch.on({reference()}, options);
    const RunOptions with_state{.outputs = {"in0"}};
    for (const RunOptions& how : {RunOptions(), RunOptions(), with_state, RunOptions()})
      ASSERT_TRUE(same_values(model.run(inputs, how), peer.run(inputs, how))) << print(sketch.graph());
    ASSERT_FALSE(HasFailure());
    const int64_t buffers = meter->buffers;
    model.reset();
    on_device += meter->buffers < buffers;
  }
  EXPECT_GT(on_device, 70);
}

}  // namespace
}  // namespace marquet::testing
