#include "backends/cpu/microkernels/cells.hpp"

#include "backends/cpu/microkernels/simd_functions.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

using Kind = GateActivation::Kind;

// The product for kVectors of columns from `first` on. The depth is dealt out to several sets of sums, so
// that no addition waits for the last.
template <int kVectors, int kSets, class Lanes>
MARQUET_INLINE void multiply_columns(const StateProduct& product, int64_t first, const float* b,
                                     int64_t width, Lanes lanes) {
  const int64_t panel_floats = product.depth * kPanel;
  F32 sums[kSets][kVectors] = {};
  const auto add = [&](int set, int64_t k) MARQUET_INLINE_LAMBDA {
    const F32 element = splat(product.row[k]);
    unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      const float* weights = b + v / kPanelVectors * panel_floats + v % kPanelVectors * kLanes;
      sums[set][v] = fma(element, load(weights), sums[set][v]);
    });
    b += width;
  };
  int64_t k = 0;
  for (; k + kSets <= product.depth; k += kSets)
    unrolled<kSets>([&](int set) MARQUET_INLINE_LAMBDA { add(set, k + set); });
  for (; k < product.depth; ++k) add(0, k);
  unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
    float* to = product.sums + first + v * kLanes;
    F32 total = load(to, lanes);
    unrolled<kSets>([&](int set) MARQUET_INLINE_LAMBDA { total += sums[set][v]; });
    store(to, total, lanes);
  });
}

void multiply(const StateProduct& given) {
  constexpr int kPanels = (4 + kPanelVectors - 1) / kPanelVectors;
  constexpr int64_t kStrip = kPanels * kPanel;
  const StateProduct product = given;
  const int64_t strips = product.columns / kStrip;
  for (int64_t strip = 0; strip < strips; ++strip) {
    const int64_t first = (product.backwards ? strips - 1 - strip : strip) * kStrip;
    multiply_columns<kPanels * kPanelVectors, 2>(product, first, product.b + first * product.depth, kPanel,
                                                 Whole{});
  }
  const int64_t padded = (product.columns + kLanes - 1) / kLanes * kLanes;
  for_each_vector(product.columns - strips * kStrip, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    const int64_t panel = strips * kStrip + at / kPanel * kPanel;
    multiply_columns<1, 4>(product, strips * kStrip + at, product.b + panel * product.depth + at % kPanel,
                           padded - panel < kPanel ? padded - panel : kPanel, lanes);
  });
}

void multiply_add(const float* a, const float* b, const float* addend, float* to, int64_t size) {
  for_each_vector(size, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    const F32 term = addend == nullptr ? F32{} : load(addend + at, lanes);
    store(to + at, fma(load(a + at, lanes), load(b + at, lanes), term), lanes);
  });
}

void activate(const GateActivation& activation, float limit, const float* from, float* to, int64_t size) {
  const F32 alpha = splat(static_cast<float>(activation.alpha));
  const F32 beta = splat(static_cast<float>(activation.beta));
  const auto map = [&](auto function) MARQUET_INLINE_LAMBDA {
    for_each_vector(size, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
      store(to + at, function(clamp(load(from + at, lanes), -limit, limit)), lanes);
    });
  };
  const auto map_in_step = [&](auto function) MARQUET_INLINE_LAMBDA {
    constexpr int64_t kRun = kSeveral * kLanes;
    for (; size >= kRun; size -= kRun, from += kRun, to += kRun)
      store_several(to, function(within(load_several(from), -limit, limit)));
    map(function);
  };
  switch (activation.kind) {
    case Kind::kSigmoid:
      return map_in_step([](auto x) MARQUET_INLINE_LAMBDA { return sigmoid(x); });
    case Kind::kTanh:
      return map_in_step([](auto x) MARQUET_INLINE_LAMBDA { return tanh(x); });
    case Kind::kRelu:
      return map([](F32 x) MARQUET_INLINE_LAMBDA { return max(F32{}, x); });
    case Kind::kAffine:
      return map([=](F32 x) MARQUET_INLINE_LAMBDA { return fma(x, alpha, beta); });
    case Kind::kLeakyRelu:
      return map([=](F32 x) MARQUET_INLINE_LAMBDA { return leaky_relu(x, alpha); });
    case Kind::kThresholdedRelu:
      return map([=](F32 x) MARQUET_INLINE_LAMBDA { return x < alpha ? F32{} : x; });
    case Kind::kScaledTanh:
      return map([=](F32 x) MARQUET_INLINE_LAMBDA { return alpha * tanh(beta * x); });
    case Kind::kHardSigmoid:
      return map([=](F32 x) MARQUET_INLINE_LAMBDA { return hard_sigmoid(x, alpha, beta); });
    case Kind::kElu:
      return map([=](F32 x) MARQUET_INLINE_LAMBDA { return x < 0.0F ? alpha * decay_minus_one(x) : x; });
    case Kind::kSoftsign:
      return map([](F32 x) MARQUET_INLINE_LAMBDA { return x / (abs(x) + 1.0F); });
    case Kind::kSoftplus:
      return map([](F32 x) MARQUET_INLINE_LAMBDA { return softplus(x); });
  }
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

// Takes the state on, and leaves the output gate open in its place, for the default cell.
void advance_plain_state(const Cell& cell, float* gates, float* state) {
  const int64_t size = cell.size;
  const float gate_limit = cell.gate_limit;
  const float cell_limit = cell.cell_limit;
  for_each_vector(size, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    const auto gate = [&](int index) MARQUET_INLINE_LAMBDA {
      return clamp(load(gates + index * size + at, lanes), -gate_limit, gate_limit);
    };
    Several opened = open_gates({{gate(0), gate(1), gate(2), gate(3)}});
    const F32 fresh = opened.parts[Cell::kInput] * opened.parts[Cell::kCandidate];
    const F32 next = fma(opened.parts[Cell::kForget], load(state + at, lanes), fresh);
    store(state + at, clamp(next, -cell_limit, cell_limit), lanes);
    store(gates + Cell::kOutput * size + at, opened.parts[Cell::kOutput], lanes);
  });
}

void normalize(float* sums, const float* scales, const float* shifts, int64_t size) {
  constexpr float kEpsilon = 1e-8F;  // TFLite's.
  const auto count = static_cast<float>(size);
  F32 total{};
  for_each_vector(size,
                  [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA { total += load(sums + at, lanes); });
  const F32 mean = splat(reduce_add(total) / count);
  F32 squares{};
  for (int64_t at = 0; at < size; at += kLanes) {
    const F32 centred = (size - at >= kLanes ? load(sums + at) : load_or(sums + at, size - at, mean)) - mean;
    squares = fma(centred, centred, squares);
  }
  const F32 factor = 1.0F / sqrt(splat(reduce_add(squares) / count + kEpsilon));
  for_each_vector(size, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    const F32 standard = (load(sums + at, lanes) - mean) * factor;
    store(sums + at, fma(standard, load(scales + at, lanes), load(shifts + at, lanes)), lanes);
  });
}

void bound(const Cell& cell, const float* from, float* to) {
  for_each_vector(cell.size, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    store(to + at, clamp(load(from + at, lanes), cell.low, cell.high), lanes);
  });
}

void open_gate(const Cell& cell, Cell::Gate gate, float* gates, const float* state) {
  if (gate == cell.coupled) return;
  float* sums = gates + gate * cell.size;
  if (cell.peepholes[gate] != nullptr) multiply_add(cell.peepholes[gate], state, sums, sums, cell.size);
  if (cell.scales[gate] != nullptr) normalize(sums, cell.scales[gate], cell.shifts[gate], cell.size);
  if (gate == Cell::kCandidate && cell.has_bounded_activation) return bound(cell, sums, sums);
  activate(gate == Cell::kCandidate ? cell.candidate : cell.gates, cell.gate_limit, sums, sums, cell.size);
}

// The same for any cell.
void advance_state(const Cell& cell, float* gates, float* state) {
  open_gate(cell, Cell::kInput, gates, state);
  open_gate(cell, Cell::kForget, gates, state);
  open_gate(cell, Cell::kCandidate, gates, state);
  const int64_t size = cell.size;
  const Cell::Gate coupled = cell.coupled;
  const float limit = cell.cell_limit;
  for_each_vector(size, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    const auto gate = [&](int index) MARQUET_INLINE_LAMBDA { return load(gates + index * size + at, lanes); };
    const F32 input = coupled == Cell::kInput ? 1.0F - gate(Cell::kForget) : gate(Cell::kInput);
    const F32 forget = coupled == Cell::kForget ? 1.0F - input : gate(Cell::kForget);
    const F32 next = fma(forget, load(state + at, lanes), input * gate(Cell::kCandidate));
    store(state + at, clamp(next, -limit, limit), lanes);
  });
  open_gate(cell, Cell::kOutput, gates, state);
}

void lstm(const Cell& cell, float* gates, float* state, float* hidden) {
  const bool is_plain = cell.gates.kind == Kind::kSigmoid && cell.candidate.kind == Kind::kTanh &&
                        cell.coupled == Cell::kGates && !cell.has_bounded_activation &&
                        cell.peepholes[Cell::kForget] == nullptr && cell.scales[Cell::kForget] == nullptr;
  (is_plain ? advance_plain_state : advance_state)(cell, gates, state);
  if (cell.has_bounded_activation) {
    bound(cell, state, hidden);
  } else {
    activate(cell.output, kInfinity, state, hidden, cell.size);
  }
  multiply_add(hidden, gates + Cell::kOutput * cell.size, nullptr, hidden, cell.size);
}

void gru_update(const Cell& cell, const float* kept, float* candidate, float* hidden) {
  activate(cell.candidate, cell.gate_limit, candidate, candidate, cell.size);
  for_each_vector(cell.size, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    const F32 share = load(kept + at, lanes);
    store(hidden + at, fma(share, load(hidden + at, lanes), (1.0F - share) * load(candidate + at, lanes)),
          lanes);
  });
}

}  // namespace

MARQUET_KERNEL_TABLE(CellKernels) = {.isa = kIsa,
                                     .multiply = multiply,
                                     .multiply_add = multiply_add,
                                     .activate = activate,
                                     .lstm = lstm,
                                     .gru_update = gru_update};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
