#pragma once

// Options::carry, which makes state of pairs of an output and an input.

#include <string>
#include <vector>

#include "formats/import.hpp"

namespace marquet {

// An open size of a carried state that the first run settles, such as its batch.
struct StartingSize {
  size_t state;
  int axis;
  std::string input;  // The input that has the same size,
  int input_axis;     // on this axis.
};

// The states start as zeros, and empty on an axis that grows. Throws InvalidInput for a pair that can't be
// one.
std::vector<StartingSize> carry(ImportedModel& model, const Options& options);

// In real numbers, so the zero point for a quantised type.
Tensor zeros_of(const TensorType& type, Shape shape, const Limits& limits);

}  // namespace marquet
