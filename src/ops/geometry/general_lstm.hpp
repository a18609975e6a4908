#pragma once

#include <cstdint>
#include <functional>

#include "graph/graph.hpp"
#include "ops/geometry/requantize.hpp"

namespace marquet::general_lstm {

// The operands of GeneralLSTM, which are TFLite's. Most come in fours, one for each gate.
enum Gate : uint8_t { kInputGate, kForgetGate, kCellGate, kOutputGate, kGates };
enum LstmInput : uint8_t {
  kX = 0,
  kWeights = 1,
  kRecurrence = 5,
  kPeepholes = 9,  // Three: the cell gate has none.
  kBias = 12,
  kProjection = 16,
  kProjectionBias = 17,
  kHidden = 18,
  kCell = 19,
  kNormalization = 20,
  kInputs = 24,
};

constexpr int peephole_of(int gate) { return kPeepholes + (gate == kOutputGate ? 2 : gate); }
constexpr bool is_matrix(int input) {
  return (input >= kWeights && input < kPeepholes) || input == kProjection;
}
constexpr bool is_bias(int input) {
  return (input >= kBias && input < kProjection) || input == kProjectionBias;
}

struct Sizes {
  int64_t steps, batch, input, cells, output;
  bool time_major, reverse;

  // The row of X and Y that an item's step, counted as they are run, belongs to.
  int64_t row(int64_t item, int64_t step) const {
    const int64_t time = reverse ? steps - 1 - step : step;
    return time_major ? time * batch + item : item * steps + time;
  }
};

Sizes sizes_of(const Node& node, const Shape& x, const Shape& hidden, const Shape& cell);

// The power of two that scales an integer cell state.
int cell_exponent(const TensorType& cell);
// Whether its scale is such a power, and one that the integer arithmetic takes.
bool has_cell_scale(const TensorType& cell);

// An integer LSTM's constants. Gates have 12 fraction bits before their activation and 15 after it.
struct IntegerScaling {
  // `type_of` gives null for an absent input.
  IntegerScaling(const Node& node, const std::function<const TensorType*(int input)>& type_of);

  struct Factors {
    FixedPoint input, recurrence, peephole, normalization;
  };
  Factors gates[kGates];
  FixedPoint inner;  // To the output before projection.
  FixedPoint projection;
  int32_t inner_zero;
  int exponent;
  int16_t cell_clip;  // 0 for none.
  int16_t projection_clip;
};

}  // namespace marquet::general_lstm
