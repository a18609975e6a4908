// How two sides' values of one tensor differ.
#pragma once

#include <string>

#include "marquet/tensor.hpp"

namespace marquet::cli {

struct Difference {
  double largest = 0;        // Between two elements. Infinite if the shapes differ.
  double largest_value = 0;  // The other side's, of those that are finite.
  std::string flaw{};        // What no tolerance excuses: other shapes or strings, or a NaN.

  double share() const { return largest == 0 ? 0 : largest / largest_value; }
};

// With `allows_nan`, NaNs are no flaw if both sides have them in the same places.
Difference difference_of(const Tensor& tested, const Tensor& other, bool allows_nan = false);

// The tensor as other rounding might have left it: floats move up or down by this share of themselves, and
// some quantised elements by a step. Other integers stay.
Tensor disturbed(const Tensor& tensor, bool is_quantized, double share);

}  // namespace marquet::cli
