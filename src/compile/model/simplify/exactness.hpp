#pragma once

// Tells where a rewrite must not move a rounding. An error in the last bit is harmless in a trained layer,
// but Floor makes a whole unit of it, and arithmetic on whole numbers is expected to be exact.

#include <vector>

#include "ops/op.hpp"

namespace marquet {

// Whether a constant holds whole numbers, or multiples of one power of two that have at most 16 bits, as
// filters that count, blur or mix colours do. Sums of products with such weights can be exact. Those with
// trained weights are not, even if these were stored in 16 bits.
bool has_round_numbers(const Constant& weights);

// Multiplying or dividing by such a number commutes with rounding. The sign doesn't count.
bool is_power_of_two(float number);

// The values that reach an operator which is sensitive to some detail of them: directly, through moves and
// plain arithmetic, or inside a node's bodies. A product, a sum over an axis or a transcendental function
// ends the search, since engines don't agree on its last bit anyway. A body's outputs may reach one outside
// it.
class Sensitivity {
 public:
  // To the last bit: Floor, a comparison, a Cast to integers and the like.
  static Sensitivity to_rounding(const Graph& graph, bool outputs_are);
  // To the sign of a zero, as a divisor is.
  static Sensitivity to_sign_of_zero(const Graph& graph, bool outputs_are);

  // For a value that the graph had when this was made.
  bool of(ValueId value) const { return reached_[value]; }

 private:
  using Test = bool(const Graph& graph, const Node& node, size_t input);

  Sensitivity(const Graph& graph, Test* is_sensitive, const std::vector<ValueId>& sensitive_outputs = {});
  void enter_body(const Node& node, const Graph& body, Test* is_sensitive);

  std::vector<bool> reached_;
};

}  // namespace marquet
