#pragma once

// The step of every float32 recurrent layer: ONNX's RNN, GRU and LSTM, and TFLite's LSTM.
//
// It multiplies the inputs of many time steps at once. Each time step then adds a product of the state, and
// runs a cell. Items go by in order of their length, so those that have ended cost nothing.

#include <memory>
#include <vector>

#include "backends/cpu/common/parameter.hpp"
#include "backends/cpu/matmul/multiplier.hpp"
#include "backends/cpu/microkernels/cells.hpp"
#include "ops/geometry/recurrent.hpp"

namespace marquet::cpu {

class DynamicGateProduct;

// All that doesn't depend on the batch or the number of time steps.
struct RecurrentLayer {
  // Part of a constant or of an input, which gives `columns` of the gates from `first` on.
  struct Part {
    Parameter floats{};
    int64_t offset = 0;
    int64_t first = 0;
    int64_t columns = 0;
    // Of a matrix; 0 for a vector. A constant one is packed. Any other has a row for each column, and each
    // run packs it at `packed_at` in the scratch.
    int64_t depth = 0;
    int64_t packed_at = 0;
    std::shared_ptr<const DynamicGateProduct> integers{};  // In place of a matrix's `floats`.

    const float* in(const Frame& frame) const {
      const float* all = floats.in(frame);
      return all == nullptr ? nullptr : all + offset;
    }
  };
  struct Direction {
    Cell cell;  // Without its vectors, which follow.
    Part peepholes[Cell::kGates];
    Part scales[Cell::kGates];
    Part shifts[Cell::kGates];
    std::vector<Part> biases;
    std::vector<Part> input;
    std::vector<Part> recurrence;  // A vector is a diagonal matrix.
    // What follows the gates: a GRU's recurrence of the candidate, or an LSTM's projection.
    Part second;
    Part second_bias;
  };

  Target target;
  Recurrent shape;  // `hidden` is the size of a gate.
  int64_t output_size = 0;
  float projection_limit = 0;
  bool resets_product = false;  // A GRU's linear_before_reset.
  Direction directions[2];
  // Null, or the recurrence of all directions side by side, for a state that is rounded to int8. The
  // directions then have none of their own.
  MultiplierPtr integer_recurrence;
  int64_t packed_floats = 0;  // Of the matrices that are inputs.

  // The step's first input is X, and its outputs are Y and perhaps the last states.
  ValueId x = kNone;
  Parameter first_hidden;
  Parameter first_cell;
  Parameter lengths;
  DType length_type = DType::kInt32;
};

// For any batch and number of time steps.
Resize resizing_recurrent(std::shared_ptr<const RecurrentLayer> layer);

}  // namespace marquet::cpu
