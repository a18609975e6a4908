#pragma once

// One step of a recurrent cell for one item. Gates are as ONNX orders them, each `size` long.

#include <cstdint>

#include "backends/cpu/common/isa.hpp"
#include "ops/geometry/gate_activation.hpp"

namespace marquet::cpu {

struct Cell {
  int64_t size = 0;
  GateActivation gates{};
  GateActivation candidate{};
  GateActivation output{};  // Of an LSTM's cell state.
  float gate_limit = 0;     // Bounds what goes into the first two.
  float cell_limit = 0;

  // The rest is for an LSTM.
  enum Gate : uint8_t { kInput, kOutput, kForget, kCandidate, kGates };
  // The gate that is 1 less the other of kInput and kForget, or kGates.
  Gate coupled = kGates;
  bool has_bounded_activation = false;  // The candidate and the output are clamped instead, to these.
  float low = 0;
  float high = 0;
  // Each may be null. A gate with `scales` is normalised, scaled and shifted before its activation.
  const float* peepholes[kGates] = {};
  const float* scales[kGates] = {};
  const float* shifts[kGates] = {};
};

// sums += row * b, for a b that `pack` has made.
struct StateProduct {
  const float* row;
  const float* b;
  int64_t depth;
  int64_t columns;
  float* sums;
  // Starts at the last columns, which a product the other way has just left in the cache. The sums are the
  // same.
  bool backwards;
};

// All overwrite the gates.
struct CellKernels {
  Isa isa;
  void (*multiply)(const StateProduct& product);
  // to = a * b + addend; `addend` may be null.
  void (*multiply_add)(const float* a, const float* b, const float* addend, float* to, int64_t size);
  // to = activation(from), with `from` held within the limit first.
  void (*activate)(const GateActivation& activation, float limit, const float* from, float* to, int64_t size);
  // Updates `state` and writes `hidden`.
  void (*lstm)(const Cell& cell, float* gates, float* state, float* hidden);
  // hidden = (1 - kept) * activation(candidate) + kept * hidden
  void (*gru_update)(const Cell& cell, const float* kept, float* candidate, float* hidden);
};

const CellKernels& cells_kernels(Isa cap);

}  // namespace marquet::cpu
