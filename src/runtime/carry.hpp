#pragma once

// Options::carry, which makes state of pairs of an output and an input.

#include <functional>
#include <string>
#include <vector>

#include "formats/import.hpp"

namespace marquet {

std::vector<std::string> names_of(const std::vector<Port>& ports);
// From the model and its graph.
void erase_input(ImportedModel& model, size_t input);

// An open size of a carried state that the first run settles, such as its batch.
struct StartingSize {
  size_t state;
  int axis;
  std::string input;  // The input that has the same size,
  int input_axis;     // on this axis.
};

// Places in a model's lists.
struct CarriedPair {
  size_t output;
  size_t input;
};

// Adds a state for each pair, in order, and takes the pair out of the lists. The states start as zeros, and
// empty on an axis that grows. Throws InvalidInput for a pair that can't be one.
std::vector<StartingSize> carry(ImportedModel& model, std::vector<CarriedPair> pairs, const Options& options);
// For the pairs that the options name.
std::vector<StartingSize> carry(ImportedModel& model, const Options& options);

// Whether the model has outputs and inputs that match these patterns of Options::carry.
bool can_carry(const ImportedModel& model, const std::string& from, const std::string& to);

// The states' shapes in a first run. `shape_of` gives an input's, or null.
std::vector<Shape> starting_shapes(std::span<const State> states, std::span<const StartingSize> sizes,
                                   const std::function<const Shape*(const std::string&)>& shape_of);

// In real numbers, so the zero point for a quantised type. Large ones take memory only as they are
// overwritten.
Tensor zeros_of(const TensorType& type, Shape shape, const Limits& limits);

// A tensor of one caller's own to start a state with: its initial value or, in another shape, zeros.
Tensor starting_value(const Tensor& initial, const TensorType& type, const Shape& shape,
                      const Limits& limits);

}  // namespace marquet
