// Runs of a model that nothing is known about.
#pragma once

#include "marquet/model.hpp"
#include "mutate.hpp"

namespace marquet::fuzz {

// Small enough that hardly any model within them takes long.
inline constexpr Limits kLimits{
    .memory_bytes = 1 << 19, .nodes = 2000, .nesting = 8, .function_nodes = 2000, .folded_bytes = 1 << 20};

// Choices come from the content, so that a saved file repeats its run.
Random choices_for(std::string_view content);

// Random inputs that fit a model.
class Trial {
 public:
  Trial(const Model& model, Random& random);

  const Bindings& inputs() const { return inputs_; }
  // Throws Cancelled after a few hundred steps.
  Outputs run(const Model& model) const;

 private:
  std::vector<Tensor> tensors_;
  Bindings inputs_;
};

}  // namespace marquet::fuzz
