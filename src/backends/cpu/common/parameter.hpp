#pragma once

#include "backends/cpu/common/lowering.hpp"
#include "backends/cpu/common/weights.hpp"

namespace marquet::cpu {

// Floats that a kernel reads: its own, if they are constant, or else one of its inputs.
class Parameter {
 public:
  Parameter() = default;
  explicit Parameter(Weights weights) : weights_(std::move(weights)) {}
  // Adds the operand to the step, unless its value is kNone.
  Parameter(Step& step, const Operand& operand);
  // A vector of `count` floats, for a value that has as many or is a constant with one.
  static Parameter vector(Lowering& lowering, Step& step, ValueId value, int64_t count);

  // Lets the step's output overwrite it, if it is an input.
  void allow_in_place(Step& step) const;

  bool is_constant() const { return weights_ != nullptr; }
  // Among the step's inputs, or -1.
  int index() const { return index_; }
  // Null if there is none.
  const float* in(const Frame& frame) const {
    return index_ < 0 ? weights_.get() : frame.input<float>(index_);
  }

 private:
  Weights weights_;
  int index_ = -1;
};

}  // namespace marquet::cpu
