#pragma once

// The resolved geometry and activations of an LSTM, GRU or RNN.

#include "ops/geometry/gate_activation.hpp"
#include "ops/op.hpp"

namespace marquet {

// Input numbers. The last two are the LSTM's alone.
enum RecurrentInput : uint8_t {
  kRecurrentX,
  kRecurrentWeights,
  kRecurrentRecurrence,
  kRecurrentBias,
  kRecurrentLengths,
  kRecurrentHidden,
  kRecurrentCell,
  kRecurrentPeepholes,
};

// Sizes may be kUnknown.
struct Recurrent {
  int64_t steps = 1;
  int64_t batch = 1;
  int64_t input = 1;
  int64_t hidden = 1;
  int gates = 1;  // 4 for LSTM (input, output, forget, cell), 3 for GRU (update, reset, hidden), 1 for RNN.
  int directions = 1;
  bool reverse = false;      // Of the only direction.
  bool batch_first = false;  // layout = 1.
  // Both are infinite when there is none.
  double clip = 0;
  double cell_clip = 0;
  // For each direction: 3 for LSTM (gates, candidate, output), 2 for GRU (gates, candidate), 1 for RNN.
  GateActivation activations[2][3];

  bool runs_backwards(int direction) const { return reverse || direction == 1; }
  // Where rows lie: in X in units of `input`, and in Y and the states in units of `hidden`.
  int64_t x_row(int64_t step, int64_t item) const {
    return batch_first ? item * steps + step : step * batch + item;
  }
  int64_t y_row(int64_t step, int direction, int64_t item) const {
    return batch_first ? (item * steps + step) * directions + direction
                       : (step * directions + direction) * batch + item;
  }
  int64_t state_row(int direction, int64_t item) const {
    return batch_first ? item * directions + direction : direction * batch + item;
  }
};

// X and R have rank 3. Neither allocates.
Recurrent recurrent_of(const Graph& graph, const Node& node);
Recurrent recurrent_of(const Node& node, std::span<const int64_t> x, std::span<const int64_t> recurrence);

}  // namespace marquet
