#pragma once

// Convolutions, matrix products and pools, which are all brought to the form of Window.

#include "lowering.hpp"

namespace opencl {

// Where a product finds its weights, by axis of that operand. An axis that it lacks is -1.
struct WeightAxes {
  int depth;
  int column;
  std::vector<int> taps;  // Outermost first.
  // A convolution's groups divide one of its axes. A matrix's other axes are batches.
  int64_t groups = 1;
  int grouped = -1;
  std::vector<int> batches{};
};

// Makes panels of the node's weights for slot b: once if they are constant, and else by a step of its own.
// Returns the elements from one batch or group to the next.
int64_t pack_weights(Step& step, Launch& launch, const Window& window, const WeightAxes& axes);
bool has_half_weights(const Step& step);

// Throws unless the node's operands are all float32, or quantised in a way that the kernels take.
void check_product_types(Node node);

// For a quantised product: fuses a clamp, sets the window's range, and returns its table.
// The output's channels run along `weights_axis`.
std::vector<int32_t> requantization_table(Step& step, Window& window, int64_t channels, int weights_axis);

}  // namespace opencl
