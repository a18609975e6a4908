// The patterns for what goes wrong between nodes, between runs and between models.

#include "conformance/cases.hpp"
#include "text.hpp"

namespace marquet::cli::conformance {
namespace {

using Patterns = std::vector<Pattern>;
using Build = std::function<Activation(Layers&)>;

// A device that pads channels can use a caller's buffer in place only at a number such as this.
constexpr int64_t kChannels = 16;

Activation input(Layers& l) { return l.image({.sizes = {7, 5}, .channels = kChannels}); }

Activation spatial(Layers& l, const Activation& x, int64_t filters = kChannels) {
  return l.conv(x, {.filters = filters, .geometry = {.auto_pad = "SAME_UPPER"}});
}

Activation pointwise(Layers& l, const Activation& x, int64_t filters = kChannels) {
  return l.conv(x, {.filters = filters, .geometry = {.kernel = {1, 1}}});
}

Activation depthwise(Layers& l, const Activation& x, int64_t stride = 1) {
  return l.conv(x,
                {.geometry = {.strides = {stride, stride}, .auto_pad = "SAME_UPPER"}, .depth_multiplier = 1});
}

Activation inverted_residual(Layers& l, const Activation& x) {
  const Activation wide = l.clamp(pointwise(l, x, 24), 0, 2);
  return l.binary("Add", x, pointwise(l, l.clamp(depthwise(l, wide), 0, 2)));
}

void add_twins(Patterns& patterns, std::initializer_list<Twist> twists, const Build& build) {
  constexpr const char* kChanges[] = {"",
                                      "other weights",
                                      "another last weight",
                                      "another bias",
                                      "another input scale",
                                      "another output scale",
                                      "another weight scale",
                                      "another input zero point",
                                      "another output zero point",
                                      "other sizes"};
  for (const Twist twist : twists) {
    patterns.push_back({.name = formatted("twice with {}", kChanges[static_cast<int>(twist)]),
                        .build = build,
                        .coverage = Coverage::kTypes,
                        .twist = twist});
  }
}

void add_own_twin(Patterns& patterns, const char* change, const Build& build) {
  patterns.push_back({.name = formatted("twice with {}", change),
                      .build = build,
                      .coverage = Coverage::kTypes,
                      .twist = Twist::kOwn});
}

void add_convolution_twins(Patterns& patterns) {
  add_twins(patterns,
            {Twist::kWeights, Twist::kLastWeight, Twist::kBias, Twist::kInputScale, Twist::kOutputScale,
             Twist::kWeightScales, Twist::kInputZeroPoint, Twist::kOutputZeroPoint, Twist::kSizes},
            [](Layers& l) { return spatial(l, l.image({.sizes = {4, 7}, .channels = 16}), 32); });
  add_own_twin(patterns, "other pads", [](Layers& l) {
    return l.conv(input(l), {.geometry = {.pads = l.is_twin() ? Ints{1, 1, 0, 0} : Ints{0, 0, 1, 1}}});
  });
  add_own_twin(patterns, "another stride", [](Layers& l) {
    return l.conv(l.image({.sizes = {7, 7}}),
                  {.geometry = {.strides = l.is_twin() ? Ints{3, 3} : Ints{4, 4}}});
  });
  add_own_twin(patterns, "another batch",
               [](Layers& l) { return spatial(l, l.image({.batch = l.is_twin() ? 2 : 1})); });
  add_own_twin(patterns, "another clamp",
               [](Layers& l) { return l.clamp(spatial(l, input(l)), 0, l.is_twin() ? 0.5 : 1); });
  add_own_twin(patterns, "another second node", [](Layers& l) {
    return l.pool(l.is_twin() ? "MaxPool" : "AveragePool", spatial(l, input(l)),
                  {.kernel = {2, 2}, .strides = {2, 2}});
  });
  add_own_twin(patterns, "other wiring", [](Layers& l) {
    const Activation first = spatial(l, input(l));
    const Activation second = l.op("Relu", {first});
    l.output(second);
    return pointwise(l, l.is_twin() ? first : second);
  });
  add_own_twin(patterns, "one more output", [](Layers& l) {
    const Activation first = spatial(l, input(l));
    const Activation second = pointwise(l, first);
    if (l.is_twin()) l.output(first);
    return second;
  });
}

}  // namespace

void add_convolution_graphs(Patterns& patterns) {
  const auto add = [&](const char* name, const Build& build, Effort effort = Effort::kRuns) {
    // Whether buffers are used in place depends on the layout.
    const Coverage coverage = effort == Effort::kRuns ? Coverage::kTypes : Coverage::kTypesAndLayouts;
    patterns.push_back({.name = name, .build = build, .coverage = coverage, .effort = effort});
  };
  add(
      "buffers that end within their third page",
      [](Layers& l) {
        return pointwise(l, l.image({.sizes = {13, 15}, .channels = 3 * kChannels}), 3 * kChannels);
      },
      Effort::kBuffers);
  add(
      "buffers of whole vectors", [](Layers& l) { return pointwise(l, l.image({.channels = 64}), 64); },
      Effort::kBuffers);
  // Each layer shrinks what the last one rounded.
  add("a partition of 36 nodes", [](Layers& l) {
    const Activation x = l.image({.sizes = {2, 3}, .channels = kChannels});
    Activation sum = x;
    for (int i = 0; i < 18; ++i)
      sum = l.binary("Add", l.conv(sum, {.filters = kChannels, .geometry = {.kernel = {1, 1}}, .gain = 0.5}),
                     x);
    return sum;
  });
  add("a Relu with a scale of its own",
      [](Layers& l) { return l.op("Relu", {spatial(l, input(l))}, {}, Spread{.range = 3.3}); });
  add("a chain whose tensors grow and shrink", [](Layers& l) {
    return pointwise(l, depthwise(l, pointwise(l, spatial(l, l.image({.batch = 2}), 9), 40), 2), 6);
  });
  add("a chain of layers of one shape",
      [](Layers& l) { return spatial(l, spatial(l, spatial(l, input(l)))); });
  add(
      "an inverted residual block", [](Layers& l) { return inverted_residual(l, input(l)); },
      Effort::kBuffers);
  add("two blocks after a stem", [](Layers& l) {
    return inverted_residual(l, inverted_residual(l, spatial(l, l.image({.channels = 3}))));
  });
  add("a residual and Relu", [](Layers& l) {
    const Activation x = input(l);
    return l.op("Relu", {l.binary("Add", spatial(l, x), x)});
  });
  add("a clamp before a residual", [](Layers& l) {
    const Activation x = input(l);
    return l.binary("Add", x, l.clamp(spatial(l, x), -0.5, 1));
  });
  add("two clamps", [](Layers& l) { return l.clamp(l.op("Relu", {spatial(l, input(l))}), -1, 1); });
  add("a result that is wanted before its clamp too", [](Layers& l) {
    const Activation sums = spatial(l, input(l));
    l.output(sums);
    return l.clamp(sums, 0, 1);
  });
  add("a result that is read before its clamp too", [](Layers& l) {
    const Activation sums = spatial(l, input(l));
    const Activation clamped = l.clamp(sums, 0, 1);
    return l.binary("Add", clamped, pointwise(l, sums));
  });
  add(
      "three outputs, the last made first",
      [](Layers& l) {
        const Activation first = spatial(l, input(l));
        const Activation second = pointwise(l, first, 19);
        l.output(pointwise(l, second));
        l.output(second);
        return first;
      },
      Effort::kBuffers);
  add(
      "two inputs, the second read first",
      [](Layers& l) {
        const Activation first = input(l);
        const Activation branch = pointwise(l, input(l));
        return l.binary("Add", spatial(l, first), branch);
      },
      Effort::kBuffers);
  add("five branches that are all live", [](Layers& l) {
    const Activation x = input(l);
    const Activation branches[] = {pointwise(l, x), spatial(l, x), pointwise(l, x), spatial(l, x),
                                   pointwise(l, x)};
    Activation sum = branches[0];
    for (const Activation& branch : std::span(branches).subspan(1))
      sum = l.binary("Add", branch, sum, {.range = 8});
    return sum;
  });
  add("weights that two nodes share", [](Layers& l) {
    const Activation first = spatial(l, input(l));
    l.output(first);
    return l.conv(first, {.filters = kChannels, .geometry = {.strides = {2, 2}}, .reuses_weights = true});
  });
  add("branches into a concat", [](Layers& l) {
    const Activation x = spatial(l, l.image({.batch = 2}));
    const Activation pooled = l.pool("MaxPool", x, {.auto_pad = "SAME_UPPER"});
    return pointwise(l, l.op("Concat", {x, pooled}, {{"axis", l.channel_axis(x)}}));
  });
  add("a classifier's head", [](Layers& l) {
    const Activation pooled = l.pool("AveragePool", pointwise(l, l.image({.sizes = {3, 3}}), 32), {});
    return l.dense(l.op("Reshape", {pooled}, {}, {}, {l.trial.integers({1, 32})}),
                   {.filters = 50, .result = {.range = 2}});
  });
  add(
      "two partitions round another backend",
      [](Layers& l) {
        const Activation first = spatial(l, input(l));
        return l.binary("Add", first, spatial(l, l.elsewhere(first)));
      },
      Effort::kBuffers);
  add(
      "several contexts and descriptors",
      [](Layers& l) {
        return pointwise(l, spatial(l, spatial(l, l.image({.sizes = {15, 14}, .channels = kChannels}))));
      },
      Effort::kStress);
  add_convolution_twins(patterns);
}

void add_dense_graphs(Patterns& patterns) {
  patterns.push_back({"three layers and a residual",
                      [](Layers& l) {
                        const Activation first = l.dense(l.tensor({9, 40}), {.filters = 32});
                        const Activation inner = l.op("Relu", {l.dense(first, {.filters = 70})});
                        return l.binary("Add", l.dense(inner, {.filters = 32}), first);
                      },
                      Coverage::kTypes, Effort::kBuffers});
  add_twins(patterns, {Twist::kWeights, Twist::kBias, Twist::kWeightScales},
            [](Layers& l) { return l.dense(l.tensor({3, 32}), {.filters = 32}); });
}

void add_sum_graphs(Patterns& patterns) {
  const Shape shape{1, 32, 19, 32};
  patterns.push_back({"a chain that reads an input and a result again",
                      [=](Layers& l) {
                        const Activation x = l.tensor(shape);
                        const Activation first = l.binary("Add", x, l.tensor(shape));
                        const Activation second = l.binary("Add", x, first, {.range = 6});
                        l.output(second);
                        return l.binary("Add", second, first, {.range = 10});
                      },
                      Coverage::kTypes, Effort::kStress});
  patterns.push_back({"a chain of sums",
                      [](Layers& l) {
                        Activation sum = l.tensor({1, 5, 7, 19});
                        for (int i = 0; i < 3; ++i)
                          sum = l.binary("Add", sum, l.tensor({1, 5, 7, 19}), {.range = 6});
                        return sum;
                      },
                      Coverage::kTypes});
  add_twins(patterns, {Twist::kWeights, Twist::kInputScale, Twist::kOutputScale}, [](Layers& l) {
    const Activation x = l.tensor({1, 3, 5, 8});
    return l.binary("Add", x, l.constant({1, 3, 5, 8}));
  });
}

}  // namespace marquet::cli::conformance
