// A call that is stopped part of the way: by its caller, or in a child by a fork. The `cancelled` callback
// marks the places, so no test depends on timing.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <semaphore>
#include <thread>

#include "marquet/marquet.hpp"
#include "sample_tensors.hpp"

namespace marquet::testing {
namespace {

using Ints = std::vector<int64_t>;
using Check = std::function<bool()>;

// y = x * w + 3 * 4, where the second product is folded.
Builder network() {
  Builder net;
  const Symbol x = net.input("x", DType::kFloat32, {-1, 64});
  const Symbol twelve = net.op("Mul", {net.constant(floats({}, {3})), net.constant(floats({}, {4}))});
  const Symbol product = net.op("MatMul", {x, net.constant(whole_numbers({64, 200}, 1))});
  net.output("y", net.op("Abs", {net.op("Add", {product, twelve})}));
  return net;
}

class Stopped : public ::testing::Test {
 protected:
  template <class Runner>
  bool works(Runner& runner) const {
    return values_of(runner.run(inputs)[0]) == expected;
  }

  const Tensor x = whole_numbers({100, 64}, 2);
  const Bindings inputs{{"x", x}};
  const std::vector<float> expected =
      values_of(Model::build(network(), {.backends = {"reference"}}).run(inputs)[0]);
};

Check true_only_at(int call) {
  return [calls = 0, call]() mutable { return ++calls == call; };
}

// Cancels `body` at each of its checks in turn, and returns how many there are. None may be ignored.
int cancel_at_each_check(const std::function<void(const Check&)>& body) {
  for (int call = 1;; ++call) {
    int calls = 0;
    try {
      body([&] { return ++calls == call; });
    } catch (const Cancelled&) {
      continue;
    }
    EXPECT_LT(calls, call);
    return calls;
  }
}

// A call on another thread, held at one of its checks while this lives.
class HeldCall {
 public:
  HeldCall(int check, const std::function<void(const Check&)>& body)
      : thread_([=, this] {
          body([&, calls = 0]() mutable {
            if (++calls != check) return false;
            held_ = true;
            arrived_.release();
            resume_.acquire();
            return false;
          });
          arrived_.release();
        }) {
    arrived_.acquire();
  }
  ~HeldCall() { resume_.release(); }

  // False if the call ended before that check.
  bool held() const { return held_; }

 private:
  std::counting_semaphore<2> arrived_{0};
  std::binary_semaphore resume_{0};
  bool held_ = false;
  std::jthread thread_;
};

TEST_F(Stopped, LoadingEndsAtAnyCheck) {
  EXPECT_GT(cancel_at_each_check([](const Check& check) { Model::build(network(), {.cancelled = check}); }),
            4);
  EXPECT_THROW(Model::build(network(), {.timeout = 1e-9}), Cancelled);
}

TEST_F(Stopped, TheLoadsLimitsBindNoRun) {
  bool loaded = false;
  const Model model = Model::build(network(), {.cancelled = [&] { return loaded; }});
  loaded = true;
  EXPECT_TRUE(works(model));
}

TEST_F(Stopped, PlanningEndsAtAnyCheckAndTheModelWorksOn) {
  const Model warm = Model::build(network());
  warm.run(inputs);
  const int steps = cancel_at_each_check([&](const Check& check) { warm.run(inputs, {.cancelled = check}); });
  const int with_planning = cancel_at_each_check([&](const Check& check) {
    const Model model = Model::build(network());
    try {
      model.run(inputs, {.cancelled = check});
    } catch (const Cancelled&) {
      EXPECT_TRUE(works(model));
      throw;
    }
  });
  EXPECT_GT(with_planning, steps + 3);
  EXPECT_THROW(warm.explain({{"x", {7, 64}}}, true_only_at(1)), Cancelled);
  EXPECT_THROW(warm.profile(inputs, true_only_at(1)), Cancelled);
}

TEST_F(Stopped, ASortEndsInsideItsStep) {
  constexpr int64_t kCount = 100'000;
  const Tensor scores = whole_numbers({1, 1, kCount}, 3);
  const Tensor boxes = whole_numbers({1, kCount, 4}, 4);
  for (const std::string op : {"TopK", "Unique", "NonMaxSuppression"}) {
    Builder net;
    std::vector<Symbol> operands{net.input("scores", DType::kFloat32, scores.shape())};
    const Ints most{kCount};
    if (op == "NonMaxSuppression") operands.insert(operands.begin(), net.constant(boxes));
    if (op != "Unique") operands.push_back(net.constant(TensorView(most, {1})));
    net.output("y", net.op(op, operands));
    const Model model = Model::build(net);
    model.run({{"scores", scores}});
    EXPECT_THROW(model.run({{"scores", scores}}, {.cancelled = true_only_at(30)}), Cancelled) << op;
  }
}

TEST_F(Stopped, TheWaitForABusyContextEnds) {
  Context context = Model::build(network()).context();
  context.run(inputs);
  {
    const HeldCall other(1, [&](const Check& check) { context.run(inputs, {.cancelled = check}); });
    EXPECT_THROW(context.run(inputs, {.timeout = 0.01}), Cancelled);
    EXPECT_THROW(context.reset(true_only_at(2)), Cancelled);
  }
  EXPECT_TRUE(works(context));
}

TEST_F(Stopped, TheWaitForAnothersMeasuringEnds) {
  const Model model = Model::build(network(), {.placement = Placement::kMeasured});
  const HeldCall other(2, [&](const Check& check) { model.run(inputs, {.cancelled = check}); });
  EXPECT_THROW(model.run(inputs, {.timeout = 0.01}), Cancelled);
}

TEST_F(Stopped, ACallbackMayUseTheModelButNotTheSameContext) {
  for (int call = 1, calls = 1; calls >= call; ++call) {
    const Model model = Model::build(network());
    Context context = model.context();
    calls = 0;
    const Check reenter = [&] {
      if (++calls != call) return false;
      EXPECT_TRUE(works(model));
      EXPECT_THROW(context.run(inputs), InvalidInput);
      return false;
    };
    EXPECT_EQ(values_of(context.run(inputs, {.cancelled = reenter})[0]), expected);
  }
}

TEST_F(Stopped, AChildWorksWhereverAForkFindsAnotherThread) {
  for (int check = 1;; ++check) {
    const Model model = Model::build(network(), {.threads = 2});
    Context context = model.context();
    const HeldCall other(check,
                         [&](const Check& cancelled) { context.run(inputs, {.cancelled = cancelled}); });
    if (!other.held()) {
      EXPECT_GT(check, 5);
      return;
    }
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(works(context) && works(model) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0) << "at check " << check;
  }
}

}  // namespace
}  // namespace marquet::testing
