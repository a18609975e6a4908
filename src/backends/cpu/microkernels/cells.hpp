#pragma once

// One step of a recurrent cell for one item, after its matrix products. Gates are as ONNX orders them, each
// `size` long, and their activations are the default ones.

#include <cstdint>

#include "backends/cpu/common/isa.hpp"

namespace marquet::cpu {

struct CellLimits {
  float gate;  // Bounds what goes into each gate's activation.
  float cell;
};

struct CellKernels {
  Isa isa;
  // Updates `cell` and writes `hidden`.
  void (*lstm)(const float* gates, float* cell, float* hidden, int64_t size, CellLimits limits);
  // to = sigmoid(gate) * x + addend; `addend` may be null.
  void (*gru_reset)(const float* gate, const float* x, const float* addend, float* to, int64_t size,
                    float limit);
  // hidden = (1 - z) * tanh(candidate) + z * hidden, where z = sigmoid(gate).
  void (*gru_update)(const float* gate, const float* candidate, float* hidden, int64_t size, float limit);
};

const CellKernels& cells_kernels(Isa cap);

}  // namespace marquet::cpu
