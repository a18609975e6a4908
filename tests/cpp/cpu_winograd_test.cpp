// What an output of a Winograd convolution may feel: the inputs in its own window, and nothing else.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <limits>

#include "backends/cpu/common/isa.hpp"
#include "cpu_trial.hpp"

namespace marquet::testing {
namespace {

using Ints = std::vector<int64_t>;

// Channels-last, with a stride of 1. The padding after each axis keeps its size.
struct Layer {
  std::string method;
  int64_t height;
  int64_t width;
  int64_t channels;
  int64_t filters;
  Ints kernel;
  Ints pads_before;
  int64_t dilation = 1;  // Along rows.
  bool constant_weights = true;

  int64_t depth() const { return channels * kernel[0] * kernel[1]; }
};

std::vector<Layer> layers() {
  return {{"winograd_f32", 14, 21, 19, 35, {3, 3}, {1, 1}},
          {"winograd_f32", 16, 19, 32, 32, {3, 3}, {2, 0}, 1, false},
          {"winograd_rows_f32", 1, 302, 96, 65, {1, 3}, {0, 6}, 3},
          {"winograd_rows_f32", 1, 255, 40, 48, {1, 5}, {0, 4}},
          {"winograd_rows_f32", 1, 190, 40, 48, {1, 10}, {0, 9}, 2},
          {"winograd_rows_f32", 9, 23, 12, 32, {5, 5}, {2, 2}}};
}

struct Expected {
  double value = 0;
  double window_scale = 0;  // The sum of the weights' magnitudes, times the window's largest input.
};

class Problem {
 public:
  Problem(const Layer& given, Trial& trial)
      : layer(given),
        input(trial.random(DType::kFloat32, {1, layer.height, layer.width, layer.channels})),
        weights(
            trial.random(DType::kFloat32, {layer.filters, layer.channels, layer.kernel[0], layer.kernel[1]})),
        bias(trial.random(DType::kFloat32, {layer.filters})) {}

  // Multiplies each pixel by `factor(y, x)`.
  void scale_pixels(const std::function<float(int64_t, int64_t)>& factor) const {
    float* value = input.mutable_data<float>().data();
    for (int64_t pixel = 0; pixel < layer.height * layer.width; ++pixel) {
      const float scale = factor(pixel / layer.width, pixel % layer.width);
      for (int64_t c = 0; c < layer.channels; ++c) *value++ *= scale;
    }
  }

  // Each error may be this share of the window's scale, beside the rounding of the sum with the bias.
  void check(double tolerance) const {
    std::vector<Expected> expected;
    for (int64_t pixel = 0; pixel < layer.height * layer.width; ++pixel) {
      for (int64_t filter = 0; filter < layer.filters; ++filter)
        expected.push_back(by_definition(pixel / layer.width, pixel % layer.width, filter));
    }
    std::vector<cpu::Isa> isas = cpu::machine_isas();
    if (std::getenv("MARQUET_EMULATED") != nullptr) isas = {isas.back()};
    for (const cpu::Isa isa : isas) {
      for (const int threads : {1, 2}) {
        SCOPED_TRACE(::testing::Message() << layer.method << " of width " << layer.kernel[1] << ", "
                                          << cpu::isa_name(isa) << ", " << threads << " threads");
        const Model model = build(
            {.threads = threads, .backend_options = {{"cpu", {{"isa", std::string(cpu::isa_name(isa))}}}}});
        if (threads == 1) {
          ASSERT_TRUE(kernel_of(model).starts_with(layer.method)) << kernel_of(model);
        }
        compare(model.run(bindings())[0].data<float>(), expected, tolerance);
      }
    }
  }

  Model build(const Options& options) const {
    Builder builder;
    const Symbol x = builder.input("x", DType::kFloat32, input.shape());
    const Symbol w = layer.constant_weights ? builder.constant(weights)
                                            : builder.input("w", DType::kFloat32, weights.shape());
    const Ints& before = layer.pads_before;
    const Ints pads{before[0], before[1], layer.kernel[0] - 1 - before[0],
                    (layer.kernel[1] - 1) * layer.dilation - before[1]};
    builder.output(
        "y", builder.op("Conv", {x, w, builder.constant(bias)},
                        {{"pads", pads}, {"dilations", Ints{1, layer.dilation}}, {"channels_last", 1}}));
    return Model::build(builder, options);
  }

  std::string kernel_of(const Model& model) const {
    for (const StepTime& step : model.profile(bindings())) {
      if (step.flops > 0) return step.kernel;
    }
    return {};
  }

  Layer layer;
  Tensor input;
  Tensor weights;
  Tensor bias;

 private:
  Bindings bindings() const {
    return layer.constant_weights ? Bindings{{"x", input}} : Bindings{{"x", input}, {"w", weights}};
  }

  Expected by_definition(int64_t y, int64_t x, int64_t filter) const {
    const int64_t taps = layer.kernel[0] * layer.kernel[1];
    const float* pixels = input.data<float>().data();
    const float* first_weight = weights.data<float>().data() + filter * layer.depth();
    double sum = bias.data<float>()[filter];
    double weight_sum = 0;
    double largest = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row = y + tap / layer.kernel[1] - layer.pads_before[0];
      const int64_t column = x + tap % layer.kernel[1] * layer.dilation - layer.pads_before[1];
      const bool inside = row >= 0 && row < layer.height && column >= 0 && column < layer.width;
      for (int64_t c = 0; c < layer.channels; ++c) {
        const double value = inside ? pixels[(row * layer.width + column) * layer.channels + c] : 0;
        const double weight = first_weight[c * taps + tap];
        sum += weight * value;
        weight_sum += __builtin_fabs(weight);
        if (__builtin_fabs(value) > largest) largest = __builtin_fabs(value);
      }
    }
    return {sum, weight_sum * largest};
  }

  static void compare(std::span<const float> got, const std::vector<Expected>& expected, double tolerance) {
    for (size_t i = 0; i < got.size(); ++i) {
      const auto [value, scale] = expected[i];
      const double rounding = tolerance > 0 && scale > 0 ? 1e-6 * std::abs(value) : 0;
      if (got[i] == value || (std::isnan(value) && std::isnan(got[i]))) continue;
      if (std::isfinite(value) && std::abs(got[i] - value) <= tolerance * scale + rounding) continue;
      FAIL() << "element " << i << " is " << got[i] << ", not " << value << ", in a window of scale "
             << scale;
    }
  }
};

constexpr double kTolerance = 1e-5;

void for_each_layer(const std::function<void(Problem&, Trial&)>& body) {
  Trial trial(0);
  for (const Layer& layer : layers()) {
    Problem problem(layer, trial);
    body(problem, trial);
  }
}

TEST(Winograd, AWindowOfZerosGivesExactlyTheBias) {
  for_each_layer([](Problem& problem, Trial& trial) {
    const int64_t reach = problem.layer.kernel[1] * problem.layer.dilation;
    // Holes a little wider than a window, which fall on the tiles in every way, and lone pixels.
    problem.scale_pixels([&](int64_t y, int64_t x) {
      return (x + y / 7) % (2 * reach + 3) <= reach + 1 && !trial.one_in(60) ? 0.0F : 1.0F;
    });
    problem.check(kTolerance);
  });
}

TEST(Winograd, ErrorsAreRelativeToEachWindow) {
  for (const int64_t most_bits : {6, 40}) {
    for_each_layer([&](Problem& problem, Trial& trial) {
      std::fill_n(problem.bias.mutable_data<float>().begin(), problem.layer.filters, 0.0F);
      problem.scale_pixels([&](int64_t, int64_t) {
        return std::ldexp(1e-3F, trial.one_in(25) ? static_cast<int>(trial.between(2, most_bits)) : 0);
      });
      problem.check(kTolerance);
    });
  }
}

TEST(Winograd, NanAndInfinityReachOnlyTheirReaders) {
  for_each_layer([](Problem& problem, Trial& trial) {
    const std::span<float> values = problem.input.mutable_data<float>();
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    for (const float value : {std::numeric_limits<float>::quiet_NaN(), kInfinity, -kInfinity, -3e37F})
      values[trial.between(0, std::ssize(values) - 1)] = value;
    values.back() = -std::numeric_limits<float>::quiet_NaN();
    problem.check(kTolerance);
  });
}

TEST(Winograd, OverflowsOnlyWhereTheSumDoes) {
  for (const bool large_weights : {false, true}) {
    for_each_layer([&](Problem& problem, Trial&) {
      for (float& value : (large_weights ? problem.weights : problem.input).mutable_data<float>())
        value *= 5e36F;
      problem.check(kTolerance);
    });
  }
}

TEST(Winograd, WholeNumbersAndBinaryFractionsSumExactly) {
  for_each_layer([](Problem& problem, Trial& trial) {
    const float unit = trial.pick({1.0F, 1.0F / 256});
    for (float& value : problem.input.mutable_data<float>()) value = trial.between(0, 255);
    for (float& value : problem.weights.mutable_data<float>()) value = trial.between(-3, 3) * unit;
    for (float& value : problem.bias.mutable_data<float>()) value = trial.between(-9, 9);
    problem.check(0);
  });
}

TEST(Winograd, CanBeTurnedOff) {
  for_each_layer([](Problem& problem, Trial&) {
    const Model model = problem.build({.backend_options = {{"cpu", {{"winograd", "0"}}}}});
    EXPECT_TRUE(problem.kernel_of(model).starts_with("conv_f32")) << problem.kernel_of(model);
    EXPECT_THROW(problem.build({.backend_options = {{"cpu", {{"winograd", "no"}}}}}), InvalidInput);
  });
}

}  // namespace
}  // namespace marquet::testing
