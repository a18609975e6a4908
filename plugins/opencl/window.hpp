#pragma once

// Convolutions, matrix products and pools, which are all brought to the form of Window.

#include "lowering.hpp"

namespace opencl {

using Table = std::vector<int32_t>;

// ConvInteger and MatMulInteger, which take zero points in place of a bias.
inline bool takes_zero_points(Node node) { return node.is("ConvInteger") || node.is("MatMulInteger"); }
inline bool multiplies_bytes(Node node) {
  return node->inputs[0]->quantization != nullptr || takes_zero_points(node);
}
// Whether the weights are quantised and the input is not.
inline bool has_codes(Node node) {
  return !multiplies_bytes(node) && node->inputs[1]->quantization != nullptr;
}

// ---- weights.cpp ----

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

// Throws unless the node's operands are all floats, or quantised in a way that the kernels take.
void check_product_types(Node node);

// Makes panels of the node's weights for slot b: once if they are constant, and else by a step of its own.
// Sets the window's `panel_stride`, and returns the elements from one batch or group to the next.
int64_t pack_weights(Step& step, Launch& launch, Window& window, const WeightAxes& axes);
// Of the panels' elements, unless they are codes.
int packed_dtype(const Step& step);
// Panels hold signed bytes, so unsigned weights and their zero points are lowered by this.
inline int byte_shift(Value weights) { return weights->dtype == kUint8 ? 128 : 0; }

// ---- codes.cpp ----

// Throws unless it is a constant matrix that can be packed as Codes.
Codes codes_of(Value weights, int depth_axis);
// Packs it, once for each model.
Place pack_codes(const Step& step, Value weights, int depth_axis);

// ---- epilogue.cpp ----

// Sets the step's operands and their formats, but for the weights, and all that the window says of the
// node's bias and its group's prologue and epilogue. The output's channels run along `weights_axis`.
Table take_operands(Step& step, Window& window, int64_t channels, int weights_axis);
// Makes room at the table's end, aligned for vectors, and returns where it starts.
int extend(Table& table, int64_t words, int32_t fill = 0);

}  // namespace opencl
