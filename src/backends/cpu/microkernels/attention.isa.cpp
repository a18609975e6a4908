#include "backends/cpu/microkernels/attention.hpp"

#include "backends/cpu/microkernels/simd_float16.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

// A tile has this many sums in each of its rows. They, a factor for each row and one of b fit in registers.
constexpr int kAcross = 4;
constexpr int kMostRows = (kRegisters - 1) / (kAcross + 1);
// A cache comes from memory, so it is read as kRowStreams streams. Each gives a run of this many keys or
// values in turn, and asks for its next run meanwhile, since the CPU's own prefetching stops at the end of a
// page.
constexpr int64_t kRun = kAcross;

MARQUET_INLINE F32 load_first(const float* from, int64_t count) { return load(from, Tail(count)); }
MARQUET_INLINE F32 load_first(const Float16* from, int64_t count) {
  Float16 part[kLanes] = {};
  for (int64_t i = 0; i < count; ++i) part[i] = from[i];
  return load(part);
}

// These pick within each run of four lanes.
template <int kFirst>
constexpr int lane_paired(int lane) {
  return (lane & ~3) + kFirst + lane % 4 / 2 + lane % 2 * kLanes;
}
template <int kFirst>
constexpr int lane_halved(int lane) {
  return (lane & ~3) + kFirst + lane % 2 + lane % 4 / 2 * kLanes;
}

// The first four lanes get the totals of the four vectors.
MARQUET_INLINE F32 totals_of(const F32 (&sums)[kAcross]) {
  const auto pair = [](F32 a, F32 b) MARQUET_INLINE_LAMBDA {
    return shuffle<lane_paired<0>>(a, b) + shuffle<lane_paired<2>>(a, b);
  };
  const F32 low = pair(sums[0], sums[1]);
  const F32 high = pair(sums[2], sums[3]);
  F32 totals = shuffle<lane_halved<0>>(low, high) + shuffle<lane_halved<2>>(low, high);
  if constexpr (kLanes > 8) totals += shuffle<lane_across<8 % kLanes>>(totals, totals);
  if constexpr (kLanes > 4) totals += shuffle<lane_across<4 % kLanes>>(totals, totals);
  return totals;
}

// Four columns of b, each of which is contiguous. A last tile repeats its last column.
template <int kRows, class Element>
MARQUET_INLINE void dot_tile(const ShortProduct& product, int64_t row, int64_t column) {
  const int64_t columns = at_most(product.b.columns - column, kAcross);
  const int64_t stride = product.b.column_stride;
  const Element* b[kAcross];
  unrolled<kAcross>([&](int n) MARQUET_INLINE_LAMBDA {
    b[n] = static_cast<const Element*>(product.b.data) + (column + at_most(n, columns - 1)) * stride;
  });
  const float* a = product.a.data + row * product.a.stride;
  F32 sums[kRows][kAcross] = {};
  const auto add = [&](int64_t k, auto read) MARQUET_INLINE_LAMBDA {
    F32 factors[kRows];
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA { factors[r] = read(a + r * product.a.stride + k); });
    unrolled<kAcross>([&](int n) MARQUET_INLINE_LAMBDA {
      const F32 values = read(b[n] + k);
      unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA { accumulate(sums[r][n], factors[r], values); });
    });
  };
  const int64_t depth = product.b.depth;
  const auto* ahead = reinterpret_cast<const char*>(b[0] + kRun * stride);
  constexpr int kStepBytes = kAcross * kLanes * sizeof(Element);
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes, ahead += kStepBytes) {
    unrolled<(kStepBytes + kLineBytes - 1) / kLineBytes>(
        [&](int line) MARQUET_INLINE_LAMBDA { __builtin_prefetch(ahead + line * kLineBytes); });
    add(k, [](const auto* from) MARQUET_INLINE_LAMBDA { return load(from); });
  }
  if (k < depth) add(k, [&](const auto* from) MARQUET_INLINE_LAMBDA { return load_first(from, depth - k); });
  const auto finish = [&](Tail lanes) MARQUET_INLINE_LAMBDA {
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      float* c = product.c.data + (row + r) * product.c.stride + column;
      F32 totals = totals_of(sums[r]);
      if (product.accumulates) totals += load(c, lanes);
      store(c, totals, lanes);
    });
  };
  columns == kAcross ? finish(Tail(kAcross)) : finish(Tail(columns));
}

// Calls `body(Constant<height>{}, first row)` for tiles of nearly even heights.
template <class Body>
MARQUET_INLINE void for_each_tile(const TileRuns<kMostRows>& runs, Body body) {
  runs.for_each([&](auto height, int64_t row, int64_t count) MARQUET_INLINE_LAMBDA {
    for (; count > 0; --count, row += decltype(height)::value) body(height, row);
  });
}

// The length of each stream. What they leave of `count` is less than a run for each.
MARQUET_INLINE int64_t stream_length(int64_t count) { return count / (kRowStreams * kRun) * kRun; }

template <class Element>
void multiply_columns(const ShortProduct& product) {
  const TileRuns<kMostRows> runs(product.rows);
  const auto multiply_runs = [&](int64_t first, int64_t step, int64_t end) {
    for_each_tile(runs, [&](auto height, int64_t row) MARQUET_INLINE_LAMBDA {
      for (int64_t column = first; column < end; column += step)
        dot_tile<decltype(height)::value, Element>(product, row, column);
    });
  };
  const int64_t length = stream_length(product.b.columns);
  for (int64_t first = 0; first < length; first += kRun) multiply_runs(first, length, kRowStreams * length);
  multiply_runs(kRowStreams * length, kRun, product.b.columns);
}

// Some rows of b: `count` from `first` on, in each of `streams` that lie `step` apart.
struct Runs {
  int64_t first;
  int64_t count;
  int64_t streams;
  int64_t step;
};

// For a b whose rows are contiguous. Only a tile of one vector may be partial.
template <int kRows, int kVectors, class Element>
MARQUET_INLINE void mix_tile(const ShortProduct& product, int64_t row, int64_t column, Runs runs) {
  const int64_t count = at_most(product.b.columns - column, kLanes);
  const auto read = [&](const auto* from) MARQUET_INLINE_LAMBDA {
    return kVectors > 1 || count == kLanes ? load(from) : load_first(from, count);
  };
  float* c = product.c.data + row * product.c.stride + column;
  F32 sums[kRows][kVectors] = {};
  const auto for_each_sum = [&](auto body) MARQUET_INLINE_LAMBDA {
    unrolled<kRows * kVectors>([&](int i) MARQUET_INLINE_LAMBDA {
      body(sums[i / kVectors][i % kVectors], c + i / kVectors * product.c.stride + i % kVectors * kLanes);
    });
  };
  if (product.accumulates || runs.first > 0)
    for_each_sum([&](F32& sum, const float* at) MARQUET_INLINE_LAMBDA { sum = read(at); });
  const float* a = product.a.data + row * product.a.stride;
  const int64_t stride = product.b.depth_stride;
  const auto add = [&](int64_t k) MARQUET_INLINE_LAMBDA {
    const Element* b = static_cast<const Element*>(product.b.data) + k * stride + column;
    const auto* ahead = reinterpret_cast<const char*>(b + kRun * stride);
    unrolled<(kVectors * kLanes * sizeof(Element) + kLineBytes - 1) / kLineBytes>(
        [&](int line) MARQUET_INLINE_LAMBDA { __builtin_prefetch(ahead + line * kLineBytes); });
    F32 factors[kRows];
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA { factors[r] = splat(a[r * product.a.stride + k]); });
    unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      const F32 values = read(b + v * kLanes);
      unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA { accumulate(sums[r][v], factors[r], values); });
    });
  };
  for (int64_t start = runs.first; runs.streams > 0; --runs.streams, start += runs.step) {
    for (int64_t k = start; k < start + runs.count; ++k) add(k);
  }
  for_each_sum([&](F32& sum, float* at)
                   MARQUET_INLINE_LAMBDA { kVectors > 1 ? store(at, sum) : store(at, sum, Tail(count)); });
}

template <class Element>
void multiply_rows(const ShortProduct& product) {
  const TileRuns<kMostRows> tiles(product.rows);
  const auto multiply_runs = [&](Runs runs) {
    for_each_tile(tiles, [&](auto height, int64_t row) MARQUET_INLINE_LAMBDA {
      constexpr int kRows = decltype(height)::value;
      int64_t column = 0;
      for (; column + kAcross * kLanes <= product.b.columns; column += kAcross * kLanes)
        mix_tile<kRows, kAcross, Element>(product, row, column, runs);
      for (; column < product.b.columns; column += kLanes)
        mix_tile<kRows, 1, Element>(product, row, column, runs);
    });
  };
  const int64_t length = stream_length(product.b.depth);
  for (int64_t first = 0; first < length; first += kRun)
    multiply_runs({.first = first, .count = kRun, .streams = kRowStreams, .step = length});
  const int64_t done = kRowStreams * length;
  if (done < product.b.depth)
    multiply_runs({.first = done, .count = product.b.depth - done, .streams = 1, .step = 0});
}

void multiply(const ShortProduct& given) {
  const ShortProduct product = given;
  if (product.b.column_stride == 1) {
    product.b.float16 ? multiply_rows<Float16>(product) : multiply_rows<float>(product);
  } else {
    product.b.float16 ? multiply_columns<Float16>(product) : multiply_columns<float>(product);
  }
}

void widen_rows(const void* from, int64_t stride, Rows<float> to, int64_t rows, int64_t columns) {
  for (const auto* row = static_cast<const Float16*>(from); rows > 0; --rows) {
    int64_t n = 0;
    for (; n + kLanes <= columns; n += kLanes) store(to.data + n, load(row + n));
    if (n < columns) store(to.data + n, load_first(row + n, columns - n), Tail(columns - n));
    row += stride;
    to.data += to.stride;
  }
}

// `hides_run(at)` is about kCount keys.
template <int kCount, class HidesRun, class Hides>
MARQUET_INLINE Range trim(Range keys, HidesRun hides_run, Hides hides) {
  while (keys.size() >= kCount && hides(keys.end - 1) && hides_run(keys.end - kCount)) keys.end -= kCount;
  while (keys.size() > 0 && hides(keys.end - 1)) --keys.end;
  while (keys.size() >= kCount && hides(keys.first) && hides_run(keys.first)) keys.first += kCount;
  while (keys.size() > 0 && hides(keys.first)) ++keys.first;
  return keys;
}

Range trim_by_floats(const float* mask, Range keys, float floor) {
  const auto hides_run = [&](int64_t at) MARQUET_INLINE_LAMBDA {
    I32 hidden = load(mask + at) <= floor;
    unrolled<kAcross - 1>(
        [&](int v) MARQUET_INLINE_LAMBDA { hidden &= load(mask + at + (v + 1) * kLanes) <= floor; });
    return reduce_max(to_float(hidden)) < 0;
  };
  return trim<kAcross * kLanes>(keys, hides_run,
                                [&](int64_t at) MARQUET_INLINE_LAMBDA { return mask[at] <= floor; });
}

Range trim_by_bools(const uint8_t* mask, Range keys) {
  return trim<sizeof(uint64_t)>(
      keys, [&](int64_t at) MARQUET_INLINE_LAMBDA { return load_as<uint64_t>(mask + at) == 0; },
      [&](int64_t at) MARQUET_INLINE_LAMBDA { return mask[at] == 0; });
}

}  // namespace

MARQUET_KERNEL_TABLE(AttentionKernels) = {.multiply = multiply,
                                          .widen = widen_rows,
                                          .trim_by_floats = trim_by_floats,
                                          .trim_by_bools = trim_by_bools};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
