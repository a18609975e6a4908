#include "backends/cpu/microkernels/cells.hpp"

#include "backends/cpu/microkernels/simd_math.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

template <class Lanes>
MARQUET_INLINE F32 load_within(const float* from, Lanes lanes, float limit) {
  return clamp(load(from, lanes), -limit, limit);
}

// Three sigmoids and a tanh in step: 1 / (1 + e^-x), and (1 - e^-2x) / (1 + e^-2x). The last numerator is
// summed so that it keeps its precision near zero.
MARQUET_INLINE Several open_gates(const Several& x) {
  Several rates{{splat(-kLog2E), splat(-kLog2E), splat(-kLog2E), splat(-2 * kLog2E)}};
  Several limits{{splat(128), splat(128), splat(128), splat(30)}};
  PowerParts<Several> parts(within(times(x, rates), -127.0F, limits));
  const F32 scale = parts.scale.parts[3];
  const F32 growth = fma(parts.rest.parts[3] * parts.slope.parts[3], scale, scale - 1.0F);
  Several below = times_plus(times_plus(parts.rest, parts.slope, 1.0F), parts.scale, 1.0F);
  below.parts[3] = growth + 2.0F;
  return over(Several{{splat(1), splat(1), splat(1), -growth}}, below);
}

// Two loops, since one would be a chain too long for the core to overlap its turns.
void lstm(const float* gates, float* cell, float* hidden, int64_t size, CellLimits limits) {
  for_each_vector(size, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    const auto gate = [&](int index) MARQUET_INLINE_LAMBDA {
      return load_within(gates + index * size + at, lanes, limits.gate);
    };
    Several opened = open_gates({{gate(0), gate(1), gate(2), gate(3)}});
    const F32 fresh = opened.parts[0] * opened.parts[3];
    store(cell + at, clamp(fma(opened.parts[2], load(cell + at, lanes), fresh), -limits.cell, limits.cell),
          lanes);
    store(hidden + at, opened.parts[1], lanes);
  });
  for_each_vector(size, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    store(hidden + at, load(hidden + at, lanes) * tanh(load(cell + at, lanes)), lanes);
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
