#include "backends/cpu/kernels/cells.hpp"

#include "backends/cpu/kernels/simd_math.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

template <class Lanes>
MARQUET_INLINE F32 load_within(const float* from, Lanes lanes, float limit) {
  return clamp(load(from, lanes), -limit, limit);
}

// Two loops, since one would be a chain too long for the core to overlap its turns.
void lstm(const float* gates, float* cell, float* hidden, int64_t size, CellLimits limits) {
  for_each_vector(size, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    const auto gate = [&](int index) MARQUET_INLINE_LAMBDA {
      return load_within(gates + index * size + at, lanes, limits.gate);
    };
    const F32 state = fma(sigmoid(gate(2)), load(cell + at, lanes), sigmoid(gate(0)) * tanh(gate(3)));
    store(cell + at, clamp(state, -limits.cell, limits.cell), lanes);
  });
  for_each_vector(size, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    const F32 output = sigmoid(load_within(gates + size + at, lanes, limits.gate));
    store(hidden + at, output * tanh(load(cell + at, lanes)), lanes);
  });
}

void gru_reset(const float* gate, const float* x, const float* addend, float* to, int64_t size, float limit) {
  for_each_vector(size, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    const F32 kept = sigmoid(load_within(gate + at, lanes, limit)) * load(x + at, lanes);
    store(to + at, addend == nullptr ? kept : kept + load(addend + at, lanes), lanes);
  });
}

void gru_update(const float* gate, const float* candidate, float* hidden, int64_t size, float limit) {
  for_each_vector(size, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    const F32 kept = sigmoid(load_within(gate + at, lanes, limit));
    const F32 fresh = tanh(load_within(candidate + at, lanes, limit));
    store(hidden + at, fma(kept, load(hidden + at, lanes), (1.0F - kept) * fresh), lanes);
  });
}

}  // namespace

MARQUET_KERNEL_TABLE(CellKernels) = {kIsa, lstm, gru_reset, gru_update};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
