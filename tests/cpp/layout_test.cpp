// What tensors cost that have aligned strides.

#include <gtest/gtest.h>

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

}  // namespace
}  // namespace marquet::testing
