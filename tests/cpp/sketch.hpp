#pragma once

// Small float32 graphs, written by hand or at random, to be run on backends that a test makes.

#include <string>
#include <vector>

#include "compile/compiler.hpp"
#include "formats/import.hpp"
#include "marquet/model.hpp"

namespace marquet::testing {

// The same numbers on every machine.
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed * 0x9e3779b97f4a7c15 + 1) {}
  int64_t below(int64_t count);
  bool one_in(int64_t count) { return below(count) == 0; }

 private:
  uint64_t state_;
};

class Sketch {
 public:
  ValueId input(const Shape& shape);
  // One that is to be carried, and so is not among inputs(). Its sizes may be kUnknown.
  ValueId state(const Shape& shape, const std::string& name);
  ValueId constant(const Shape& shape);
  ValueId integers(const Ints& values);
  // The node and its outputs are named NAME, NAME:1 and so on; by default, by a number.
  std::vector<ValueId> node(const std::string& op, const std::vector<ValueId>& inputs,
                            const Attributes& attributes = {}, const std::string& name = {},
                            size_t outputs = 1);
  ValueId op(const std::string& op, const std::vector<ValueId>& inputs, const std::string& name = {});
  void output(ValueId value);

  const Graph& graph() const { return model_.graph; }
  // Different whole numbers for each input.
  const Bindings& inputs() const { return bindings_; }

  Model on(std::vector<ChosenBackend> backends, const Options& options = {}) const;
  // The outputs from `reference`, with no views and no work in place.
  Outputs expected() const;

 private:
  ImportedModel model_;
  std::vector<Tensor> tensors_;
  Bindings bindings_;
};

struct SketchStyle {
  int nodes = 12;
  bool windows = true;
  // Every input goes through a step first, and the outputs are steps' results that nothing else reads.
  bool steps_at_ends = false;
};
Sketch random_sketch(Dice& dice, const SketchStyle& style);

bool same_values(const Outputs& a, const Outputs& b);

}  // namespace marquet::testing
