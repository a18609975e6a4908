#pragma once

// The parts that trials of float convolutions and matrix products are built from.

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <numeric>

#include "cpu_trial.hpp"
#include "graph/convert.hpp"

namespace marquet::testing {

using Ints = std::vector<int64_t>;
using Kernels = std::set<std::string>;

// Runs trials that each build a graph, and returns the kernels that they ran, copies aside.
inline Kernels run_trials(int count, const std::function<void(Trial&)>& build,
                          const Agreement& agreement = {}) {
  Kernels kernels;
  for (int seed = 0; seed < count && !::testing::Test::HasFailure(); ++seed) {
    Trial trial(seed);
    build(trial);
    kernels.merge(trial.check(agreement));
  }
  std::erase_if(kernels, [](const std::string& name) {
    return name.find("copy") != std::string::npos || name.find("transpose") == 0;
  });
  return kernels;
}

inline Symbol operand(Trial& trial, const Shape& shape) {
  return trial.one_in(2) ? trial.input(shape) : trial.strided_input(shape);
}

inline Symbol parameter(Trial& trial, const Shape& shape, int64_t input_odds = 6) {
  return trial.one_in(input_odds) ? trial.input(shape) : trial.constant(shape);
}

// Keeps sums of `depth` products near 1, as training does, so that a clamp after them leaves their scale
// alone.
inline Symbol weights(Trial& trial, const Shape& shape, int64_t depth, bool float16) {
  const float bound = 3 / std::sqrt(static_cast<float>(depth));
  const Tensor values = trial.random(DType::kFloat32, shape, -bound, bound);
  Builder& b = trial.builder;
  if (!float16) return trial.one_in(6) ? trial.input(values) : b.constant(values);
  Tensor halves(DType::kFloat16, shape);
  convert(DType::kFloat32, values.address(), DType::kFloat16, halves.address(), values.count());
  return b.op("Cast", {b.constant(halves)}, {{"to", int64_t{1}}});
}

inline Shape by_channel(const Shape& shape, int64_t axis) {
  Shape sizes(shape.size() - axis, 1);
  sizes[0] = shape[axis];
  return sizes;
}

inline Symbol activate(Trial& trial, Symbol x, int64_t channel_axis) {
  Builder& b = trial.builder;
  switch (trial.between(0, 9)) {
    case 0:
      return b.op("Clip", {x, trial.scalar(-0.5F), trial.scalar(2)});
    case 1:
      return b.op("Mul", {x, b.op(trial.pick({"Sigmoid", "HardSigmoid"}), {x})});
    case 2:
      return b.op("PRelu", {x, trial.constant(by_channel(b.info(x).shape, channel_axis))});
    case 3:
      return b.op("Gelu", {x}, {{"approximate", trial.pick<std::string>({"none", "tanh"})}});
    case 4:
    case 5:
      return b.op(trial.pick({"LeakyRelu", "HardSwish", "Swish"}), {x});
    case 6:
      return b.op("Relu", {x});
    default:
      return x;
  }
}

// Adds some of what an epilogue can do, and makes the result an output.
inline void finish(Trial& trial, Symbol y, int64_t channel_axis) {
  Builder& b = trial.builder;
  const Shape shape = b.info(y).shape;
  if (trial.one_in(3)) y = b.op("Add", {operand(trial, shape), y});
  y = activate(trial, y, channel_axis);
  if (trial.one_in(4)) y = b.op("Add", {y, operand(trial, shape)});
  if (trial.one_in(2)) return trial.output(y);
  trial.strided_output(y, trial.between(0, std::ssize(shape) - 1));
}

struct Convolution {
  const char* op = "Conv";
  int64_t batch = 1;
  int64_t channels = 1;
  int64_t filters = 1;
  int64_t groups = 1;
  Ints size{};
  Ints kernel{};
  Ints strides{};
  Ints dilations{};
  Ints pads{};
  bool channels_last = true;
  bool float16 = false;
  Symbol (*make_weights)(Trial&, const Shape&, int64_t depth) = nullptr;  // In place of `weights`.

  int64_t channel_axis() const { return channels_last ? std::ssize(size) + 1 : 1; }

  Shape input_shape() const {
    Shape shape{batch};
    shape.insert(shape.end(), size.begin(), size.end());
    shape.insert(shape.begin() + channel_axis(), channels);
    return shape;
  }

  // Adds an axis on which the window fits at least once, with any padding up to its reach.
  void add_axis(Trial& trial, int64_t most_size, int64_t taps, int64_t stride, int64_t dilation) {
    const int64_t reach = (taps - 1) * dilation + 1;
    const int64_t most_pad = trial.one_in(3) ? 0 : trial.one_in(6) ? reach : reach / 2;
    const int64_t before = trial.between(0, most_pad);
    const int64_t after = trial.between(0, most_pad);
    pads.insert(pads.begin() + std::ssize(size), before);
    pads.push_back(after);
    size.push_back(std::max(trial.near_an_edge(most_size), reach - before - after));
    kernel.push_back(taps);
    strides.push_back(stride);
    dilations.push_back(dilation);
  }

  void add_any_axes(Trial& trial, int64_t most_size) {
    for (int64_t rank = trial.one_in(4) ? 1 : 2; rank > 0; --rank) {
      add_axis(trial, most_size, trial.between(1, 5), trial.pick({1, 1, 2, 3}), trial.pick({1, 1, 2, 3}));
    }
  }

  Symbol apply(Trial& trial, Symbol x, Attributes attributes = {}) const {
    Shape shape =
        op == std::string("Conv") ? Shape{filters, channels / groups} : Shape{channels, filters / groups};
    shape.insert(shape.end(), kernel.begin(), kernel.end());
    const int64_t depth = std::accumulate(kernel.begin(), kernel.end(), channels / groups, std::multiplies());
    attributes.insert(attributes.end(), {{"group", groups},
                                         {"strides", strides},
                                         {"dilations", dilations},
                                         {"pads", pads},
                                         {"channels_last", int64_t{channels_last}}});
    return trial.builder.op(
        op,
        {x,
         make_weights != nullptr ? make_weights(trial, shape, depth) : weights(trial, shape, depth, float16),
         trial.one_in(4) ? Symbol{} : parameter(trial, {filters})},
        attributes);
  }

  void test(Trial& trial, const Attributes& attributes = {}) const {
    const Symbol x =
        trial.one_in(3) ? trial.uneven_input(input_shape(), channel_axis()) : operand(trial, input_shape());
    finish(trial, apply(trial, x, attributes), channel_axis());
  }
};

inline Convolution any_convolution(Trial& trial, int64_t most_channels, int64_t most_filters) {
  return {.batch = trial.pick({1, 1, 2, 3}),
          .channels = trial.near_an_edge(most_channels),
          .filters = trial.near_an_edge(most_filters),
          .channels_last = !trial.one_in(3)};
}

}  // namespace marquet::testing
