// Nodes that are valid but unusual. A simple device should refuse them, and these show if it forgets to.

#include <algorithm>

#include "conformance/cases.hpp"

namespace marquet::cli::conformance {
namespace {

using Build = std::function<Activation(Layers&)>;

class Odd {
 public:
  explicit Odd(std::vector<Family>& families) : families_(families) {}

  // What follows goes to this family.
  void turn_to(const std::string& family) {
    patterns_ = &std::ranges::find(families_, family, &Family::name)->patterns;
  }

  void add(const std::string& name, const Build& build, Coverage coverage = Coverage::kTypes) {
    patterns_->push_back({.name = name, .build = build, .coverage = coverage});
  }

  void mark_last_as_exotic() { patterns_->back().is_exotic = true; }

  void add(std::initializer_list<Oddity> oddities, const Build& build) {
    constexpr const char* kNames[] = {"",
                                      "a float32 result",
                                      "a result of another type",
                                      "an input with many scales",
                                      "a float32 bias",
                                      "weights with scales along the depth",
                                      "weights in blocks"};
    for (const Oddity oddity : oddities) {
      const auto oddly = [=](Layers& l) {
        l.oddity = oddity;
        return build(l);
      };
      add(kNames[static_cast<int>(oddity)], oddly, Coverage::kByteTypes);
      if (oddity == Oddity::kManyInputScales || oddity == Oddity::kScalesAlongDepth ||
          oddity == Oddity::kBlocks)
        mark_last_as_exotic();
    }
  }

 private:
  std::vector<Family>& families_;
  std::vector<Pattern>* patterns_ = nullptr;
};

void add_odd_products(Odd& odd) {
  const auto all = {Oddity::kFloatResult, Oddity::kOtherResultType,  Oddity::kManyInputScales,
                    Oddity::kFloatBias,   Oddity::kScalesAlongDepth, Oddity::kBlocks};
  odd.turn_to("Conv");
  odd.add(all, [](Layers& l) { return l.conv(l.image({.channels = 40})); });
  odd.turn_to("MatMul");
  odd.add(all, [](Layers& l) { return l.dense(l.tensor({3, 40})); });
  // Square, so that the wrong way round has the same shapes.
  odd.add("transpose_a", [](Layers& l) { return l.dense(l.tensor({32, 32}), {.transposes_input = true}); });
  odd.add(
      "square weights", [](Layers& l) { return l.dense(l.tensor({3, 32}), {.filters = 32}); },
      Coverage::kTypesAndLayouts);
  odd.add("a vector", [](Layers& l) { return l.dense(l.tensor({40})); });
  odd.add("a batch of weights", [](Layers& l) {
    const Activation x = l.tensor({2, 3, 8});
    return l.binary("MatMul", x, l.constant({2, l.shape_of(x).back(), 5}), {.range = 12});
  });
  odd.add("two computed factors", [](Layers& l) {
    const Activation x = l.tensor({2, 3, 8});
    return l.op("MatMul", {x, l.tensor({2, 5, 8})}, {{"transpose_b", 1}}, Spread{.range = 12});
  });
}

void add_pools(Odd& odd) {
  odd.turn_to("AveragePool");
  odd.add({Oddity::kFloatResult, Oddity::kOtherResultType, Oddity::kManyInputScales},
          [](Layers& l) { return l.pool("AveragePool", l.image({}), {}, Spread{.range = 2}); });
  odd.turn_to("MaxPool");
  odd.add("with indices", [](Layers& l) {
    const Activation x = l.image({});
    Attributes attributes = l.attributes_of({});
    attributes.emplace_back("kernel_shape", Ints{2, 2});
    const std::vector<Symbol> results =
        l.trial.op_with_outputs(2, "MaxPool", {x.symbol}, attributes, x.sample);
    l.trial.output(results[1]);
    return Activation{results[0], x.sample};
  });
  odd.mark_last_as_exotic();
  odd.turn_to("ReduceMean");
  odd.add({Oddity::kFloatResult}, [](Layers& l) { return l.mean(l.image({}), true); });
  const std::pair<const char*, Ints> choices[] = {{"the last axis", {-1}},
                                                  {"the second axis", {1}},
                                                  {"the first two axes", {0, 1}},
                                                  {"two axes apart", {3, 1}},
                                                  {"all axes", {}}};
  for (const auto& choice : choices) {
    odd.add(choice.first, [axes = choice.second](Layers& l) {
      return l.op("ReduceMean", {l.image({.batch = 2, .sizes = {5, 6}})}, {}, Spread{.range = 2},
                  {axes.empty() ? Symbol() : l.trial.integers(axes)});
    });
  }
}

void add_odd_elementwise(Odd& odd) {
  const Shape shape{1, 5, 7, 19};
  odd.turn_to("Add");
  odd.add({Oddity::kFloatResult, Oddity::kOtherResultType, Oddity::kManyInputScales}, [=](Layers& l) {
    const Activation x = l.tensor(shape);
    return l.binary("Add", x, l.tensor(shape));
  });
  odd.add(
      "a float32 operand",
      [=](Layers& l) {
        const Activation x = l.tensor(shape);
        return l.op("Add", {x}, {}, Spread{}, {l.trial.fixed({l.shape_of(x)})});
      },
      Coverage::kByteTypes);
  odd.add(
      "plain integers",
      [=](Layers& l) {
        const Sample sample{shape, l.trial.recipe.form.dtype, 0, 60};
        return Activation{l.trial.op("Add", {l.trial.input(sample), l.trial.input(sample)}), sample};
      },
      Coverage::kByteTypes);
  odd.turn_to("Clip");
  for (const bool is_low : {true, false}) {
    odd.add(is_low ? "a lower bound alone" : "an upper bound alone", [=](Layers& l) {
      const Activation x = l.tensor(shape);
      const Symbol bound = l.bound_for(x, is_low ? -0.5 : 0.5);
      return l.op("Clip", {x}, {}, {}, is_low ? std::vector{bound} : std::vector{Symbol(), bound});
    });
  }
  odd.add("a computed bound", [=](Layers& l) {
    const Activation x = l.tensor(shape);
    Sample bound = x.sample;
    bound.shape = {};
    return l.op("Clip", {x}, {}, {}, {l.trial.input(bound)});
  });
  odd.mark_last_as_exotic();
  odd.turn_to("Softmax");
  odd.add("an inner axis",
          [=](Layers& l) { return l.bounded("Softmax", l.tensor(shape), 0, {{"axis", 1}}); });
}

void add_odd_movement(Odd& odd) {
  odd.turn_to("Concat");
  for (const int axis : {0, -1}) {
    odd.add(axis == 0 ? "on the first axis" : "on axis -1", [=](Layers& l) {
      const Activation x = l.image({});
      return l.op("Concat", {x, l.image_like(x, {})}, {{"axis", axis}});
    });
  }
  odd.turn_to("Pad");
  const auto pads = [](Layers& l) {
    Ints both = l.by_axis(0, {2, 1}, 0);
    for (const int64_t after : l.by_axis(0, {0, 3}, 0)) both.push_back(after);
    return l.trial.integers(both);
  };
  odd.add("reflect",
          [=](Layers& l) { return l.op("Pad", {l.image({})}, {{"mode", "reflect"}}, {}, {pads(l)}); });
  odd.add("a value", [=](Layers& l) {
    const Activation x = l.image({});
    return l.op("Pad", {x}, {}, {}, {pads(l), l.bound_for(x, 0.75)});
  });
}

}  // namespace

void add_odd_patterns(std::vector<Family>& families) {
  Odd odd(families);
  add_odd_products(odd);
  add_pools(odd);
  add_odd_elementwise(odd);
  add_odd_movement(odd);
}

}  // namespace marquet::cli::conformance
