#include "backends/cpu/microkernels/linear_attention.hpp"

#include "backends/cpu/microkernels/simd_math.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

// An update and a result of this many vectors stay in 16 registers, beside a row's three factors.
constexpr int kVectors = 4;
constexpr int kWidth = kVectors * kLanes;

struct StripRow {
  F32 parts[kVectors];
};

// The columns of a whole strip, or of a head's last one.
template <bool kIsWhole>
struct Columns {
  int64_t count;

  MARQUET_INLINE auto lanes(int vector) const {
    if constexpr (kIsWhole) {
      return Whole{};
    } else {
      const int64_t left = count - int64_t{vector} * kLanes;
      return Tail(left < 0 ? 0 : left > kLanes ? kLanes : left);
    }
  }
  MARQUET_INLINE F32 read(const float* row, int vector) const {
    return load(row + int64_t{vector} * kLanes, lanes(vector));
  }
  MARQUET_INLINE void write(float* row, int vector, F32 value) const {
    store(row + int64_t{vector} * kLanes, value, lanes(vector));
  }
};

// The sum of the state's rows, each times its factor. Two sets of sums hide the additions' latency.
template <class Lanes>
MARQUET_INLINE StripRow mix_rows(Rows<const float> state, const float* factors, int64_t rows, Lanes columns) {
  StripRow even{};
  StripRow odd{};
  const auto add = [&](StripRow& sums, int64_t row) MARQUET_INLINE_LAMBDA {
    const F32 factor = splat(factors[row]);
    MARQUET_UNROLL
    for (int v = 0; v < kVectors; ++v)
      sums.parts[v] = fma(factor, columns.read(state.data + row * state.stride, v), sums.parts[v]);
  };
  for (int64_t row = 0; row + 1 < rows; row += 2) {
    add(even, row);
    add(odd, row + 1);
  }
  if (rows % 2 != 0) add(even, rows - 1);
  MARQUET_UNROLL
  for (int v = 0; v < kVectors; ++v) even.parts[v] += odd.parts[v];
  return even;
}

// The share of each row that outlasts this token's decay, and the key times that.
MARQUET_INLINE void find_decay(const StateStrip& strip, int64_t token, float* kept, float* kept_key) {
  const float* logs = strip.decays.data ? strip.decays.data + token * strip.decays.stride : nullptr;
  const float* key = strip.keys.data + token * strip.keys.stride;
  const F32 common = logs == nullptr ? splat(1) : exp(splat(*logs));
  for_each_vector(strip.rows, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    const F32 share = strip.decays_by_row ? exp(load(logs + at, lanes)) : common;
    store(kept + at, share, lanes);
    store(kept_key + at, share * load(key + at, lanes), lanes);
  });
}

template <class Lanes>
MARQUET_INLINE void take_token(const StateStrip& strip, int64_t token, Rows<const float> before,
                               Rows<float> after, Lanes columns) {
  const int64_t rows = strip.rows;
  float* kept = strip.scratch + rows * kWidth;
  float* kept_key = kept + rows;
  find_decay(strip, token, kept, kept_key);

  const float* value = strip.values.data + token * strip.values.stride;
  StripRow update{};
  float rate = 1;
  if (strip.rates.data != nullptr) {
    update = mix_rows(before, kept_key, rows, columns);
    rate = strip.rates.data[token * strip.rates.stride];
  }
  MARQUET_UNROLL
  for (int v = 0; v < kVectors; ++v) update.parts[v] = (columns.read(value, v) - update.parts[v]) * rate;

  const float* key = strip.keys.data + token * strip.keys.stride;
  const float* query = strip.queries.data + token * strip.queries.stride;
  StripRow result{};
  for (int64_t row = 0; row < rows; ++row) {
    const F32 share = splat(kept[row]);
    const F32 written = splat(key[row]);
    const F32 asked = splat(query[row]);
    MARQUET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const F32 next =
          fma(written, update.parts[v], share * columns.read(before.data + row * before.stride, v));
      columns.write(after.data + row * after.stride, v, next);
      result.parts[v] = fma(asked, next, result.parts[v]);
    }
  }
  for (int64_t reader = 0; reader < strip.readers; ++reader) {
    if (reader > 0) result = mix_rows({after.data, after.stride}, query + reader * rows, rows, columns);
    float* to = strip.results.data + token * strip.results.stride + reader * strip.result_spacing;
    MARQUET_UNROLL
    for (int v = 0; v < kVectors; ++v) columns.write(to, v, result.parts[v] * strip.scale);
  }
}

// Between tokens the strip is dense. With the state's stride it would fall into few of the cache's sets.
template <class Lanes>
void take_tokens(const StateStrip& strip, Lanes columns) {
  const Rows<float> dense{strip.scratch, kWidth};
  Rows<const float> before = strip.past;
  if (before.data == nullptr) {
    for (int64_t at = 0; at < strip.rows * kWidth; at += kLanes) store(dense.data + at, splat(0));
    before = {dense.data, dense.stride};
  }
  for (int64_t token = 0; token < strip.tokens; ++token) {
    take_token(strip, token, before, token + 1 == strip.tokens ? strip.present : dense, columns);
    before = {dense.data, dense.stride};
  }
}

void advance(const StateStrip& strip) {
  if (strip.columns == kWidth) {
    take_tokens(strip, Columns<true>{kWidth});
  } else {
    take_tokens(strip, Columns<false>{strip.columns});
  }
}

}  // namespace

MARQUET_KERNEL_TABLE(LinearAttentionKernels) = {
    .isa = kIsa, .lanes = kLanes, .strip_width = kWidth, .advance = advance};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
