// Lanes that work at once, and devices that are left at work. Mocks wait for each other, so nothing is timed.

#include <gtest/gtest.h>

#include <condition_variable>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "backend_api/builtin.hpp"
#include "mock_backend.hpp"
#include "sample_tensors.hpp"
#include "sketch.hpp"

namespace marquet::testing {
namespace {

using Json = nlohmann::json;
using namespace std::chrono_literals;

// Only a test that fails waits this long.
constexpr auto kPatience = 20s;

// Things that have happened, by name.
class Events {
 public:
  void note(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    names_.insert(name);
    changed_.notify_all();
  }
  bool has(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    return names_.contains(name);
  }
  void await(const std::string& name) {
    std::unique_lock lock(mutex_);
    EXPECT_TRUE(changed_.wait_for(lock, kPatience, [&] { return names_.contains(name); })) << name;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::set<std::string> names_;
};

bool comes_true(const std::function<bool()>& holds) {
  for (const auto end = std::chrono::steady_clock::now() + kPatience;
       std::chrono::steady_clock::now() < end;) {
    if (holds()) return true;
    std::this_thread::sleep_for(1ms);
  }
  return false;
}

// A stem, two branches and their join. The nodes of each branch come in the file's worst order for overlap.
Sketch two_branches(const std::string& join) {
  Sketch sketch;
  const ValueId stem = sketch.op("Neg", {sketch.input({4, 16})}, "stem");
  const ValueId left = sketch.op("Relu", {sketch.op("Neg", {stem}, "left")}, "after");
  const ValueId right = sketch.op("Relu", {stem}, "right");
  const ValueId joined = join == "Concat" ? sketch.node(join, {left, right}, {{"axis", 0}}, "join")[0]
                                          : sketch.op(join, {left, right}, "join");
  sketch.output(sketch.op("Neg", {joined}, "head"));
  return sketch;
}

class Overlap : public ::testing::Test {
 protected:
  // "left" and "right" each wait until the other has started.
  MockSpec meeting(const std::string& name, int memory, bool deferred) {
    MockSpec spec{.name = name, .deferred = deferred, .strided = kAllAxes};
    if (memory > 0) {
      const uint32_t shares = memory == 2 ? uint32_t{kHostPointer} : 0;
      spec.kinds = {mock_kind({.id = name,
                               .views = true,
                               .in_place = true,
                               .transfers = true,
                               .export_sources = shares,
                               .import_sources = shares},
                              meter)};
    }
    spec.on_work = [this](const std::string& node) {
      events->note(node);
      if (node == "left" || node == "right") events->await(node == "left" ? "right" : "left");
    };
    return spec;
  }

  std::shared_ptr<Meter> meter = std::make_shared<Meter>();
  std::unique_ptr<Events> events;
};

TEST_F(Overlap, BranchesRunAtOnceWhereverTheStemAndTheJoinAre) {
  // The memory, whether work is deferred, whether the second backend is the host, the join's operator, and
  // the backends of the stem and of what follows the left branch.
  const Shape choices{3, 2, 2, 2, 2, 2};
  Dims choice(choices.size());
  do {
    SCOPED_TRACE(::testing::PrintToString(Shape(choice.begin(), choice.end())));
    const Sketch sketch = two_branches(choice[3] != 0 ? "Concat" : "Add");
    const int memory = static_cast<int>(choice[0]);
    MockSpec second = choice[2] != 0 ? meeting("b", 0, false) : meeting("b", memory, choice[1] != 0);
    second.is_host = choice[2] != 0;
    const std::string stem = choice[4] != 0 ? "a" : "b";
    const std::string rest = choice[5] != 0 ? "a" : "b";
    const Model model =
        sketch.on({mock_backend(meeting("a", memory, choice[1] != 0), meter), mock_backend(second, meter)},
                  {.pin = {{"stem", stem}, {"left", "a"}, {"right", "b"}, {"*", rest}}});
    for (int run = 0; run < 2; ++run) {
      events = std::make_unique<Events>();
      ASSERT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected()));
      ASSERT_FALSE(HasFailure());
    }
  } while (next_index(choice, choices));
}

TEST_F(Overlap, ShowsInTheReportAndTheProfile) {
  const Sketch sketch = two_branches("Add");
  MockSpec host = meeting("b", 0, false);
  host.is_host = true;
  const std::vector<ChosenBackend> backends{mock_backend(meeting("a", 1, true), meter),
                                            mock_backend(host, meter)};
  const Json partitions =
      Json::parse(sketch.on(backends, {.pin = {{"left", "a"}, {"*", "b"}}}).explain())["partitions"];
  ASSERT_EQ(partitions.size(), 3);
  EXPECT_EQ(partitions[0]["concurrent"], Json::array({1}));
  EXPECT_EQ(partitions[1]["concurrent"], Json::array({0}));
  EXPECT_FALSE(partitions[2].contains("concurrent"));
  const Json chain = Json::parse(sketch.on(backends, {.pin = {{"stem", "a"}, {"*", "b"}}}).explain());
  for (const Json& row : chain["partitions"]) EXPECT_FALSE(row.contains("concurrent"));

  // A profile is of the second run.
  std::atomic<int> arrived = 0;
  const auto meet = [&](const std::string& node) {
    if (node != "left" && node != "right") return;
    const int both = (arrived++ / 2 + 1) * 2;
    EXPECT_TRUE(comes_true([&] { return arrived >= both; }));
  };
  const Model model = sketch.on({mock_backend({.name = "a", .deferred = true, .on_work = meet}, meter),
                                 mock_backend({.name = "b", .is_host = true, .on_work = meet}, meter)},
                                {.pin = {{"left", "a"}, {"*", "b"}}});
  std::map<std::string, StepTime> steps;
  for (const StepTime& step : model.profile(sketch.inputs())) steps[step.name] = step;
  EXPECT_EQ(steps["left"].backend, "a");
  EXPECT_LT(steps["left"].start, steps["right"].start + steps["right"].seconds);
  EXPECT_LT(steps["right"].start, steps["left"].start + steps["left"].seconds);
}

TEST_F(Overlap, LeavesEachBranchToReuseItsOwnMemory) {
  Sketch sketch;
  const ValueId x = sketch.input({16, 64});
  std::vector<ValueId> ends;
  for (const std::string branch : {"a", "b"}) {
    ValueId earlier = x;
    ValueId latest = sketch.op(branch == "a" ? "Neg" : "Relu", {x}, branch);
    for (int i = 0; i < 20; ++i) {
      const ValueId next = sketch.op("Sub", {latest, earlier}, branch + std::to_string(i));
      earlier = std::exchange(latest, next);
    }
    ends.push_back(latest);
  }
  sketch.output(sketch.op("Add", ends, "a_join"));
  const Model model = sketch.on({mock_backend({.name = "a", .is_host = true}, meter),
                                 mock_backend({.name = "b", .deferred = true}, meter)},
                                {.pin = {{"a*", "a"}, {"b*", "b"}}});
  const Json report = Json::parse(model.explain());
  EXPECT_TRUE(report["partitions"][0].contains("concurrent"));
  // Three tensors of each branch are live at once, and one passes between them.
  EXPECT_LE(report["arena_bytes"], 7 * 4096);
  EXPECT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected()));
}

TEST_F(Overlap, EndsWithTheFirstErrorOnceTheOtherLaneIsQuiet) {
  const Sketch sketch = two_branches("Add");
  for (const std::string failing : {"left", "right"}) {
    events = std::make_unique<Events>();
    std::atomic<bool> has_ended = false;
    const auto work = [&](const std::string& node) {
      if (node != "left" && node != "right") return;
      events->note(node);
      events->await(node == "left" ? "right" : "left");
      if (node == failing) throw BackendError("it broke");
      std::this_thread::sleep_for(20ms);
      has_ended = true;
    };
    const Model model = sketch.on({mock_backend({.name = "a", .on_work = work}, meter),
                                   mock_backend({.name = "b", .is_host = true, .on_work = work}, meter)},
                                  {.pin = {{"left", "a"}, {"*", "b"}}});
    EXPECT_THROW(model.run(sketch.inputs()), BackendError);
    EXPECT_TRUE(has_ended);
  }
}

// Takes any node, and makes one step of each partition. It can only be planned.
class WholePartitions final : public Backend {
 public:
  std::vector<std::vector<std::string>> lowered;

  std::string name() const override { return "npu"; }
  bool is_device() const override { return true; }
  std::string refusal(const Graph& /*graph*/, const Node& /*node*/) const override { return {}; }

  void lower(Lowering& lowering) override {
    struct Idle final : Kernel {
      void run(const Frame& /*frame*/) const override {}
    };
    Step step{.kernel_name = "whole", .kernel = std::make_unique<Idle>()};
    std::vector<std::string>& names = lowered.emplace_back();
    for (const NodeId id : lowering.nodes()) {
      const Node& node = lowering.node(id);
      names.push_back(node.name);
      step.nodes.push_back(id);
      step.outputs.push_back({.value = node.outputs[0]});
      for (const ValueId input : node.inputs) {
        if (!lowering.is_open(lowering.uses().producer(input))) step.inputs.push_back({.value = input});
      }
    }
    lowering.add(std::move(step));
  }
};

TEST(AWholePartition, IsCutOnlyWhereMuchWorkCanThenOverlap) {
  using Parts = std::vector<std::vector<std::string>>;
  struct Case {
    int64_t size;
    std::vector<std::string> on_host;
    Parts parts;
  };
  for (const auto& [size, on_host, parts] :
       {Case{512, {"stem", "right"}, {{"left"}, {"join"}}},
        Case{512, {"right", "join"}, {{"stem"}, {"left"}}},
        Case{512, {"right"}, {{"stem"}, {"left"}, {"join"}}}, Case{64, {"stem", "right"}, {{"left", "join"}}},
        Case{64, {"right", "join"}, {{"stem", "left"}}}}) {
    SCOPED_TRACE(::testing::PrintToString(on_host));
    Sketch sketch;
    const ValueId x = sketch.input({size, size});
    const ValueId stem = sketch.op("Neg", {x}, "stem");
    const ValueId left = sketch.op("MatMul", {stem, x}, "left");
    sketch.output(sketch.op("Sub", {left, sketch.op("MatMul", {stem, stem}, "right")}, "join"));
    const auto npu = std::make_shared<WholePartitions>();
    Options options;
    for (const std::string& name : on_host) options.pin.emplace_back(name, "reference");
    const Model model = sketch.on({{"npu", npu}, {"reference", make_reference_backend({})}}, options);
    EXPECT_EQ(npu->lowered, parts);
    EXPECT_EQ(model.explain().find("concurrent") != std::string::npos, size == 512);
  }
}

// The sleeps stand for costs. The device is the slower at every node.
TEST_F(Overlap, IsFoundByMeasuredPlacement) {
  const Sketch sketch = two_branches("Add");
  const auto taking = [](std::chrono::milliseconds branch, std::chrono::milliseconds other) {
    return [=](const std::string& node) {
      std::this_thread::sleep_for(node == "left" || node == "right" ? branch : other);
    };
  };
  const Model model =
      sketch.on({mock_backend({.name = "a", .is_host = true, .on_work = taking(40ms, 0ms)}, meter),
                 mock_backend({.name = "b", .on_work = taking(48ms, 3ms)}, meter)},
                {.placement = Placement::kMeasured});
  const Json report = Json::parse(model.explain());
  std::map<std::string, std::string> backend_of;
  for (const Json& node : report["nodes"]) backend_of[node["name"]] = node["backend"];
  EXPECT_NE(backend_of["left"], backend_of["right"]);
  EXPECT_TRUE(report["measurements"][0]["runs"].contains("concurrent"));
}

// A device whose first job lasts until the test lets it go.
class StuckDevice : public ::testing::TestWithParam<bool> {
 protected:
  StuckDevice() { sketch.output(sketch.op("Relu", {sketch.op("Neg", {sketch.input({4, 16})}, "neg")}, "y")); }

  Model load(const Options& options = {}) {
    const auto work = [events = events](const std::string& node) {
      events->note(node);
      events->await("release");
    };
    const MemoryKindPtr kind =
        mock_kind({.id = "device", .alignment = 4, .import_sources = kHostPointer}, meter);
    return sketch.on(
        {mock_backend({.name = "a", .kinds = {kind}, .deferred = GetParam(), .on_work = work}, meter)},
        options);
  }

  // The timeout must not come before the device has its job.
  void time_out(const Model& model, const Bindings& inputs, const Bindings& out) {
    const bool reached = comes_true([&] {
      EXPECT_THROW(model.run(inputs, {.out = out, .timeout = 0.05}), Cancelled);
      return events->has("neg");
    });
    EXPECT_TRUE(reached);
  }

  std::shared_ptr<Meter> meter = std::make_shared<Meter>();
  std::shared_ptr<Events> events = std::make_shared<Events>();
  Sketch sketch;
};

TEST_P(StuckDevice, KeepsItsMemoryAfterATimeoutAndTheModelsEnd) {
  std::weak_ptr<const void> output;
  {
    const Tensor y(DType::kFloat32, {4, 16});
    output = y.owner();
    time_out(load(), {{"in0", Tensor::copy_of(sketch.inputs()[0].tensor)}}, {{"y", y}});
  }
  EXPECT_GT(meter->buffers, 0);
  EXPECT_FALSE(output.expired());
  events->note("release");
  EXPECT_TRUE(comes_true([&] { return meter->buffers == 0 && output.expired(); }));
}

TEST_P(StuckDevice, NeverTouchesMemoryThatHasNoOwnerAfterATimeout) {
  const Model model = load();
  std::vector<float> y(64, 7);
  {
    std::vector<float> x(64, -1);
    time_out(model, {{"in0", TensorView(x, {4, 16})}}, {{"y", TensorView(y, {4, 16})}});
  }
  events->note("release");
  EXPECT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected()));
  EXPECT_EQ(y, std::vector<float>(64, 7));
  model.run(sketch.inputs(), {.out = {{"y", TensorView(y, {4, 16})}}, .timeout = 60});
  EXPECT_EQ(y, values_of(sketch.expected()[0]));
}

TEST_P(StuckDevice, HoldsUpAnyRunThatUsesABufferWhichItMayStillWrite) {
  const Tensor y(DType::kFloat32, {4, 16});
  const Model model = load();
  time_out(model, sketch.inputs(), {{"y", y}});
  const Model other = sketch.on({mock_backend({.name = "b", .is_host = true}, meter)});
  EXPECT_TRUE(same_values(other.run(sketch.inputs()), sketch.expected()));
  EXPECT_THROW(other.run(sketch.inputs(), {.out = {{"y", y}}, .timeout = 0.05}), Cancelled);
  events->note("release");
  EXPECT_TRUE(same_values(other.run(sketch.inputs(), {.out = {{"y", y}}}), sketch.expected()));
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutAQueue, StuckDevice, ::testing::Bool());

using StuckQueue = StuckDevice;

TEST_P(StuckQueue, IsLeftWhenTheRunIsCancelled) {
  const Model model = load();
  EXPECT_THROW(model.run(sketch.inputs(), {.cancelled = [&] { return events->has("neg"); }}), Cancelled);
  events->note("release");
  EXPECT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected()));
}

TEST_P(StuckQueue, CountsAsHungUntilItFinishes) {
  const Model model = load({.limits = {.device_seconds = 1}});
  for (int run = 0; run < 2; ++run) {
    try {
      model.run(sketch.inputs());
      ADD_FAILURE();
    } catch (const BackendError& error) {
      EXPECT_STREQ(error.what(), "backend a has not finished its work within the device_seconds limit of 1");
    }
  }
  events->note("release");
  EXPECT_TRUE(comes_true([&] { return meter->buffers == 0; }));
  EXPECT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected()));
}

INSTANTIATE_TEST_SUITE_P(Deferred, StuckQueue, ::testing::Values(true));

}  // namespace
}  // namespace marquet::testing
