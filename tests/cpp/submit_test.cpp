// Submitted runs from C++. A run is held up in its `cancelled` callback, which its thread calls.

#include <gtest/gtest.h>

#include <atomic>
#include <optional>
#include <set>
#include <thread>

#include "marquet/marquet.hpp"
#include "mock_backend.hpp"
#include "sketch.hpp"

namespace marquet::testing {
namespace {

using Floats = std::vector<float>;

Model adding_one() {
  Builder net;
  const Floats one{1};
  net.output("y", net.op("Add", {net.input("x", DType::kFloat32, {1}), net.constant(TensorView(one, {1}))}));
  return Model::build(net);
}

Bindings named(const char* name, Floats& values) { return {{name, TensorView(values, {1})}}; }
float result_of(const Submission& run) { return run.get().at("y").data<float>()[0]; }

class Gate {
 public:
  // Holds a run up at its first check after `run` has been set and has started.
  RunOptions options() {
    return {.cancelled = [this] {
      while (!is_set_) std::this_thread::yield();
      has_arrived_ = run_->started();
      while (has_arrived_ && !is_open_) std::this_thread::yield();
      return false;
    }};
  }
  Submission hold(const Submission& run) {
    run_ = run;
    is_set_ = true;
    while (!has_arrived_) std::this_thread::yield();
    return run;
  }
  void open() { is_open_ = true; }

 private:
  std::optional<Submission> run_;
  std::atomic<bool> is_set_ = false;
  std::atomic<bool> has_arrived_ = false;
  std::atomic<bool> is_open_ = false;
};

TEST(Submit, AHandleWaitsPollsAndWithdraws) {
  const Model model = adding_one();
  Floats x{1};
  Gate gate;
  const Submission running = gate.hold(model.submit(named("x", x), gate.options()));
  x[0] = 2;
  int callbacks = 0;
  const Submission withdrawn = model.submit(named("x", x), {}, [&](const Submission&) { ++callbacks; });
  const Submission last = model.submit(named("x", x));
  x[0] = 3;
  EXPECT_FALSE(running.done() || running.wait_for(0.001) || running.withdraw() || withdrawn.started());
  EXPECT_TRUE(withdrawn.withdraw());
  gate.open();
  EXPECT_EQ(result_of(last), 3);
  EXPECT_TRUE(running.done() && withdrawn.done());
  EXPECT_EQ(callbacks, 1);
  EXPECT_EQ(result_of(running), 2);
  EXPECT_THROW(withdrawn.get(), Cancelled);
  EXPECT_THROW(model.submit({}).get(), InvalidInput);
}

TEST(Submit, CancellingInterruptsARunThatHasStarted) {
  constexpr int kSteps = 4;
  Builder net;
  Symbol value = net.input("x", DType::kFloat32, {1});
  for (int step = 0; step < kSteps; ++step) value = net.op("Sin", {value});
  net.output("y", value);
  Floats x{1};
  Gate gate;
  const Submission run =
      gate.hold(Model::build(net, {.backends = {"reference"}}).submit(named("x", x), gate.options()));
  run.cancel();
  gate.open();
  EXPECT_THROW(run.get(), Cancelled);
}

TEST(Submit, CallbacksComeInOrderAndMayWaitForLaterRuns) {
  Context context = adding_one().context();
  Floats seen;
  for (int n = 0; n < 50; ++n) {
    Floats x{static_cast<float>(n)};
    context.submit(named("x", x), {}, [&](const Submission& run) {
      Floats y{result_of(run)};
      seen.push_back(context.run(named("x", y))[0].data<float>()[0] +
                     result_of(context.submit(named("x", y))));
      throw std::runtime_error("lost");
    });
  }
  context.reset();
  ASSERT_EQ(seen.size(), 50);
  for (int n = 0; n < 50; ++n) EXPECT_EQ(seen[n], 2 * (n + 2));
}

TEST(Submit, AModelOnTheCpuRunsOneFrameAtATime) {
  const Model model = adding_one();
  Floats x{1};
  Gate gate;
  gate.hold(model.submit(named("x", x), gate.options()));
  std::set<std::thread::id> threads;
  const RunOptions noting{.cancelled = [&] { return threads.insert(std::this_thread::get_id()), false; }};
  for (int n = 0; n < 20; ++n) model.submit(named("x", x), noting);
  gate.open();
  model.reset();
  EXPECT_EQ(threads.size(), 1);
}

TEST(Submit, RunsOfManyCallersAndModelsThatShareATensorNeverRace) {
  constexpr int kCallers = 3;
  constexpr int kRunsEach = 200;
  const Model models[] = {adding_one(), adding_one()};
  Floats total{0};
  std::vector<std::thread> callers;
  callers.reserve(kCallers);
  for (int caller = 0; caller < kCallers; ++caller) {
    callers.emplace_back([&] {
      for (int n = 0; n < kRunsEach; ++n) models[n % 2].submit(named("x", total), {.out = named("y", total)});
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(adding_one().run(named("x", total))[0].data<float>()[0], kCallers * kRunsEach + 1);
}

TEST(Submit, FramesOfRandomGraphsPassThroughTwoDevices) {
  constexpr int kGraphs = 20;
  constexpr int kFrames = 24;
  for (int seed = 0; seed < kGraphs; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const Sketch sketch = random_sketch(dice, {});
    const auto meter = std::make_shared<Meter>();
    const auto device = [&](const std::string& name, std::vector<std::string> refused) {
      const MemoryKindPtr kind = mock_kind({.id = name, .views = true, .transfers = true}, meter);
      return mock_backend(
          {.name = name, .kinds = {kind}, .refused_ops = std::move(refused), .deferred = dice.one_in(2)},
          meter);
    };
    const Model model = sketch.on({device("a", {"Relu", "Sub"}), device("b", {"Sub"}),
                                   mock_backend({.name = "host", .is_host = true}, meter)});
    std::vector<Submission> runs;
    std::vector<bool> withdrawn;
    int ended = 0;
    for (int frame = 0; frame < kFrames; ++frame) {
      const auto check_order = [&ended, frame](const Submission&) { EXPECT_EQ(ended++, frame); };
      runs.push_back(model.submit(sketch.inputs(), {}, check_order));
      withdrawn.push_back(dice.one_in(4) && runs.back().withdraw());
    }
    model.reset();
    const Outputs expected = sketch.expected();
    for (int frame = 0; frame < kFrames; ++frame) {
      EXPECT_TRUE(withdrawn[frame] ? !runs[frame].started() : same_values(runs[frame].get(), expected));
    }
  }
}

}  // namespace
}  // namespace marquet::testing
