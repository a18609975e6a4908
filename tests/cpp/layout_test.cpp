// What tensors cost that have aligned strides, or that lie in their reader's memory.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "backend_api/builtin.hpp"
#include "mock_backend.hpp"
#include "sketch.hpp"

namespace marquet::testing {
namespace {

using Json = nlohmann::json;

ChosenBackend cpu() { return {"cpu", make_cpu_backend({})}; }

// `npu` runs Neg and Add on rows that are padded to 16 elements.
class PaddedRows : public ::testing::Test {
 protected:
  Json run() {
    const Model model = sketch.on({mock_backend(npu, meter), cpu()});
    meter->transfers.clear();
    EXPECT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected()));
    return Json::parse(model.explain());
  }

  ValueId concat(const std::vector<ValueId>& parts, int64_t axis) {
    return sketch.node("Concat", parts, {{"axis", axis}})[0];
  }

  std::shared_ptr<Meter> meter = std::make_shared<Meter>();
  MockSpec npu{.name = "npu", .refused_ops = {"Relu", "Sub"}, .stride_multiples = {1, 16, 1}};
  Sketch sketch;
  ValueId x = sketch.input({2, 3, 5});
  static constexpr int64_t kBytes = sizeof(float) * 2 * 3 * 5;
};

TEST_F(PaddedRows, AreCopiedOnlyAtTheEndsOfAChainThatWorksInPlace) {
  sketch.output(sketch.op("Neg", {sketch.op("Add", {sketch.op("Neg", {x}), sketch.constant({2, 3, 5})})}));
  const Json report = run();
  EXPECT_EQ(report["copied_bytes"], 0);
  EXPECT_EQ(report["reordered_bytes"], kBytes);
  EXPECT_EQ(report["buffers"].back()["strategy"], "copy");
  EXPECT_EQ(meter->in_place_steps, 3);
}

TEST_F(PaddedRows, AreWrittenAndReadByTheCpuDirectly) {
  sketch.output(sketch.op("Relu", {sketch.op("Neg", {sketch.op("Relu", {x})})}));
  const Json report = run();
  EXPECT_EQ(report["copied_bytes"], 0);
  EXPECT_EQ(report["reordered_bytes"], 0);
  for (const Json& buffer : report["buffers"]) EXPECT_NE(buffer["strategy"], "copy");
}

TEST_F(PaddedRows, LieInsideAConcatOnlyWhereTheirGapsAreItsGaps) {
  npu.strided = kAllAxes;
  const ValueId start = sketch.op("Relu", {x});
  for (const int64_t axis : {1, 2}) {
    const ValueId joined = concat({sketch.op("Neg", {start}), sketch.op("Add", {start, start})}, axis);
    sketch.output(sketch.op("Relu", {sketch.op("Neg", {joined})}));
  }
  const Json views = run()["views"];
  ASSERT_EQ(views.size(), 4);
  EXPECT_TRUE(views[0]["zero_copy"] && views[1]["zero_copy"]) << views;
  EXPECT_FALSE(views[2]["zero_copy"] || views[3]["zero_copy"]) << views;
}

TEST_F(PaddedRows, TakeOneTransferEachWay) {
  npu.kinds = {mock_kind({.id = "npu", .transfers = true}, meter)};
  sketch.output(sketch.op("Neg", {x}));
  sketch.output(sketch.op("Relu", {sketch.op("Neg", {sketch.op("Relu", {x})})}));
  run();
  EXPECT_EQ(meter->transfers, 4);
}

using Traits = MemoryKind::Traits;

// cpu runs the first and last nodes, and `npu` the one between.
class Sandwich : public ::testing::Test {
 protected:
  Sandwich() { sketch.output(sketch.op("Sub", {sketch.op("Neg", {sketch.op("Relu", {x})}), x})); }

  Model on(Traits traits, MockDriver driver = {}, const Options& options = {}) {
    traits.id = "npu";
    traits.transfers = !traits.addressable;
    const MockSpec npu{.name = "npu",
                       .kinds = {mock_kind(traits, meter, {}, std::move(driver))},
                       .refused_ops = {"Relu", "Sub"},
                       .deferred = true};
    return sketch.on({mock_backend(npu, meter), cpu()}, options);
  }

  // The edges' strategies, once a run has shown that they are true.
  std::string strategies(const Model& model) {
    meter->transfers.clear();
    EXPECT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected()));
    report = Json::parse(model.explain());
    const std::string there = report["edges"][0]["strategy"];
    const std::string back = report["edges"][1]["strategy"];
    EXPECT_EQ(meter->transfers, (there == "copy") + (back == "copy"));
    return there + " " + back;
  }

  static MockDriver refusing(int64_t least_bytes) {
    return {.on_share = [=](const SharedMemory& memory) {
      if (memory.bytes >= least_bytes) throw BackendError("it is not contiguous");
    }};
  }

  std::shared_ptr<Meter> meter = std::make_shared<Meter>();
  Sketch sketch;
  ValueId x = sketch.input({2, 1000});
  Json report;
};

TEST_F(Sandwich, CostsNoCopyIfEitherSideCanReachTheOthersMemory) {
  for (const Traits& traits : {Traits{.export_sources = kDescriptor},
                               {.import_sources = kDescriptor},
                               {.export_sources = kDescriptor, .import_sources = kDescriptor},
                               {.export_sources = kHostPointer},
                               {.import_sources = kHostPointer},
                               {.addressable = true}}) {
    EXPECT_EQ(strategies(on(traits, {.is_coherent = false}, {.zero_copy = ZeroCopy::kRequire})),
              "import import");
  }
  EXPECT_EQ(strategies(on({.import_sources = kDescriptor, .import_barred_at_boundary = true})), "copy copy");
}

TEST_F(Sandwich, IsCopiedWhereTheDriverRefusesToShare) {
  EXPECT_EQ(strategies(on({.export_sources = kDescriptor}, {.exports_read_only = true})), "copy import");
  EXPECT_EQ(Json::parse(on({.import_sources = kDescriptor}, refusing(0)).explain())["edges"][0]["strategy"],
            "copy");
  // One that refuses only large buffers is found out in a run.
  for (const int64_t least_bytes : {0, 5000}) {
    for (const Traits& traits : {Traits{.export_sources = kDescriptor}, {.import_sources = kDescriptor}}) {
      EXPECT_EQ(strategies(on(traits, refusing(least_bytes))), "copy copy");
      for (const Json& edge : report["edges"])
        EXPECT_TRUE(edge["reason"].get<std::string>().ends_with("it is not contiguous")) << edge;
      EXPECT_THROW(on(traits, refusing(least_bytes), {.zero_copy = ZeroCopy::kRequire}).run(sketch.inputs()),
                   Unsupported);
    }
  }
}

TEST_F(Sandwich, SharesNoDescriptorWithAForkedChild) {
  const Model model = on({.import_sources = kDescriptor});
  strategies(model);
  const int64_t imports = meter->imports;
  strategies(model);
  EXPECT_EQ(meter->imports, imports);
  const pid_t child = fork();
  if (child == 0) _exit(strategies(model) == "import import" && meter->imports == imports + 2 ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(ABridge, TakesInTheWindowsOnTheWayToIt) {
  Sketch sketch;
  const ValueId x = sketch.input({2, 8});
  const ValueId joined = sketch.node(
      "Concat", {sketch.op("Relu", {x}), sketch.op("Sub", {x, sketch.constant({2, 8})})}, {{"axis", 0}})[0];
  sketch.output(
      sketch.op("Relu", {sketch.op("Neg", {sketch.op("Reshape", {joined, sketch.integers({8, 4})})})}));
  const auto meter = std::make_shared<Meter>();
  const MockSpec npu{
      .name = "npu",
      .kinds = {mock_kind({.id = "npu", .transfers = true, .export_sources = kDescriptor}, meter)},
      .refused_ops = {"Relu", "Sub", "Concat", "Reshape"}};
  const Model model = sketch.on({mock_backend(npu, meter), cpu()});
  EXPECT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected()));
  EXPECT_EQ(Json::parse(model.explain())["copied_bytes"], 0);
}

// The drivers keep second copies, and refuse now and then.
TEST(RandomGraphs, OnMemoryThatIsNotCoherentEqualTheReference) {
  int bridged = 0;
  for (int seed = 0; seed < 600; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const auto meter = std::make_shared<Meter>();
    const Sketch sketch = random_sketch(dice, {.nodes = 6 + seed % 16});
    std::vector<ChosenBackend> backends{cpu()};
    for (const char* name : {"a", "b"}) {
      Traits traits{.id = name, .addressable = dice.one_in(6), .views = !dice.one_in(4), .in_place = true};
      traits.transfers = !traits.addressable;
      traits.export_sources = traits.addressable ? 0 : dice.below(4);
      traits.import_sources = traits.addressable ? 0 : dice.below(4);
      const auto refuse = [least =
                               dice.one_in(3) ? dice.below(2000) : INT64_MAX](const SharedMemory& memory) {
        if (memory.bytes >= least && memory.bytes < 4096) throw BackendError("it is refused");
      };
      MockSpec spec{.name = name,
                    .kinds = {mock_kind(traits, meter, {}, {.is_coherent = false, .on_share = refuse})},
                    .deferred = dice.one_in(2),
                    .has_copy_kernel = dice.one_in(2),
                    .strided = static_cast<AxisMask>(dice.below(8))};
      if (dice.one_in(3)) spec.stride_multiples = {1, 4, 1};
      backends.push_back(mock_backend(std::move(spec), meter));
    }
    Options options;
    for (const Node& node : sketch.graph().nodes)
      options.pin.emplace_back(node.name, backends[dice.below(3)].name);
    const Model model = sketch.on(backends, options);
    ASSERT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected())) << print(sketch.graph());
    ASSERT_FALSE(HasFailure());
    if (seed % 10 == 0) bridged += model.explain().find("a from host") != std::string::npos;
  }
  EXPECT_GT(bridged, 10);
}

}  // namespace
}  // namespace marquet::testing
