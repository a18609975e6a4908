#pragma once

#include <cstdint>

namespace marquet::general_lstm {

// The operands of GeneralLSTM, which are TFLite's. Most come in fours, one for each gate.
enum Gate : uint8_t { kInputGate, kForgetGate, kCellGate, kOutputGate, kGates };
enum Input : uint8_t {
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

}  // namespace marquet::general_lstm
