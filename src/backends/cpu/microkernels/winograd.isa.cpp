#include "backends/cpu/microkernels/winograd.hpp"

#include "backends/cpu/microkernels/lane_products.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

// Wider strips would push a chunk's transformed filters out of the first-level cache.
constexpr int kStripVectors = kLanes == 16 ? 2 : kPanelVectors;

// The polynomials are evaluated at 0, infinity, +-kA and +-kB, in that order on both axes. Points whose
// product is 1 round several times less than the usual 1 and 2, and save a factor in the input's transform.
constexpr float kA = 2.0F / 3;
constexpr float kB = 1.5F;
constexpr float kASquared = 4.0F / 9;
constexpr float kBSquared = 2.25F;
// The denominators of the interpolation, which are applied to the outputs.
constexpr double kAWeight = 1 / (2 * (4.0 / 9) * (4.0 / 9 - 2.25));
constexpr double kBWeight = 1 / (2 * 2.25 * (2.25 - 4.0 / 9));

MARQUET_INLINE F32 add_scaled(F32 sum, double factor, F32 value) {
  return fma(splat(static_cast<float>(factor)), value, sum);
}

MARQUET_INLINE void evaluate_input(const F32 (&d)[kWinogradPatch], F32 (&at)[kWinogradPatch]) {
  at[0] = add_scaled(d[0] + d[4], -(kASquared + kBSquared), d[2]);
  at[1] = add_scaled(d[1] + d[5], -(kASquared + kBSquared), d[3]);
  const F32 a_even = add_scaled(d[4], -kBSquared, d[2]);
  const F32 a_odd = add_scaled(d[3], -kBSquared, d[1]);
  at[2] = add_scaled(a_even, kA, a_odd);
  at[3] = add_scaled(a_even, -kA, a_odd);
  const F32 b_even = add_scaled(d[4], -kASquared, d[2]);
  const F32 b_odd = add_scaled(d[3], -kASquared, d[1]);
  at[4] = add_scaled(b_even, kB, b_odd);
  at[5] = add_scaled(b_even, -kB, b_odd);
}

// The values of three taps at points 2 * kPair and 2 * kPair + 1.
template <int kPair>
MARQUET_INLINE void evaluate_taps(F32 g0, F32 g1, F32 g2, F32& first, F32& second) {
  if constexpr (kPair == 0) {
    first = g0;
    second = g2;
  } else {
    const F32 even = add_scaled(g0, kPair == 1 ? kASquared : kBSquared, g2);
    first = add_scaled(even, kPair == 1 ? kA : kB, g1);
    second = add_scaled(even, kPair == 1 ? -kA : -kB, g1);
  }
}

MARQUET_INLINE void interpolate(const F32 (&at)[kWinogradPatch], F32 (&y)[kWinogradTile]) {
  const F32 a_even = at[2] + at[3];
  const F32 a_odd = at[2] - at[3];
  const F32 b_even = at[4] + at[5];
  const F32 b_odd = at[4] - at[5];
  y[0] = add_scaled(add_scaled(at[0], kAWeight, a_even), kBWeight, b_even);
  y[1] = add_scaled(a_odd * static_cast<float>(kAWeight * kA), kBWeight * kB, b_odd);
  y[2] = add_scaled(a_even * static_cast<float>(kAWeight * kASquared), kBWeight * kBSquared, b_even);
  y[3] = add_scaled(add_scaled(at[1], kAWeight * kASquared * kA, a_odd), kBWeight * kBSquared * kB, b_odd);
}

// The largest magnitude so far. Magnitudes are ordered as their bits are, which puts NaN above infinity.
class Largest {
 public:
  MARQUET_INLINE void add(F32 values) { bits_ = larger(bits_, as_int(abs(values))); }

  MARQUET_INLINE float value() const {
    const float found = reduce(as_float(bits_), [](F32 a, F32 b) MARQUET_INLINE_LAMBDA {
      return as_float(larger(as_int(a), as_int(b)));
    });
    return found < kInfinity ? found : kInfinity;
  }

 private:
  static MARQUET_INLINE I32 larger(I32 a, I32 b) { return a > b ? a : b; }

  I32 bits_{};
};

void measure(Rows<const float> pixels, int64_t count, int64_t channels, float* magnitudes) {
  for (; count > 0; --count, pixels.data += pixels.stride) {
    Largest largest;
    for_each_vector(channels, [&](int64_t c, auto lanes)
                                  MARQUET_INLINE_LAMBDA { largest.add(load(pixels.data + c, lanes)); });
    *magnitudes++ = largest.value();
  }
}

TileRange transform_input(const WinogradPatch& patch, int64_t channels, float* inputs, int64_t tile_pitch) {
  const int64_t point_stride = tile_pitch * kWinogradChunk;
  Largest largest;
  Largest middle[4];
  for_each_vector(channels, [&](uint64_t c, auto lanes) MARQUET_INLINE_LAMBDA {
    F32 columns[kWinogradPatch][kWinogradPatch];
    _Pragma("GCC unroll 1") for (int x = 0; x < kWinogradPatch; ++x) {
      F32 column[kWinogradPatch];
      unrolled<kWinogradPatch>([&](int y) MARQUET_INLINE_LAMBDA {
        column[y] = load(patch.pixels[y * kWinogradPatch + x] + c, lanes);
        largest.add(column[y]);
      });
      evaluate_input(column, columns[x]);
    }
    unrolled<4>([&](int i) MARQUET_INLINE_LAMBDA { middle[i].add(load(patch.middle[i] + c, lanes)); });
    float* to = inputs + c / kWinogradChunk * kWinogradPoints * point_stride + c % kWinogradChunk;
    _Pragma("GCC unroll 1") for (int y = 0; y < kWinogradPatch; ++y, to += kWinogradPatch * point_stride) {
      F32 row[kWinogradPatch];
      F32 points[kWinogradPatch];
      unrolled<kWinogradPatch>([&](int x) MARQUET_INLINE_LAMBDA { row[x] = columns[x][y]; });
      evaluate_input(row, points);
      unrolled<kWinogradPatch>([&](int x) MARQUET_INLINE_LAMBDA { store(to + x * point_stride, points[x]); });
    }
  });
  TileRange range{largest.value(), kInfinity};
  unrolled<4>([&](int i) MARQUET_INLINE_LAMBDA {
    const float magnitude = middle[i].value();
    range.least_window = magnitude < range.least_window ? magnitude : range.least_window;
  });
  return range;
}

// Fills cache lines in order, which lets the core merge the stores.
template <int kPair, int kVectors>
MARQUET_INLINE void store_points(const F32 (&taps)[kVectors][3], float* row) {
  F32 points[2][kVectors];
  unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
    evaluate_taps<kPair>(taps[v][0], taps[v][1], taps[v][2], points[0][v], points[1][v]);
  });
  unrolled<2 * kVectors>([&](int i) MARQUET_INLINE_LAMBDA {
    store(row + (2 * kPair * kVectors + i) * kLanes, points[i / kVectors][i % kVectors]);
    asm volatile("" ::: "memory");
  });
}

// Writes [channel][point of the batch][width], for two rows of points.
template <int kPair, int kVectors>
void transform_filters(const float* filters, int64_t channels, float* to) {
  constexpr int kWidth = kVectors * kLanes;
  for (; channels > 0; --channels, filters += 9 * kWidth, to += kWinogradBatch * kWidth) {
    F32 rows[2][kVectors][3];
    unrolled<kVectors * 3>([&](int i) MARQUET_INLINE_LAMBDA {
      const int v = i % kVectors;
      const int x = i / kVectors;
      const float* tap = filters + i * kLanes;
      evaluate_taps<kPair>(load(tap), load(tap + 3 * kWidth), load(tap + 6 * kWidth), rows[0][v][x],
                           rows[1][v][x]);
    });
    unrolled<2>([&](int y) MARQUET_INLINE_LAMBDA {
      store_points<0>(rows[y], to + y * kWinogradPatch * kWidth);
      store_points<1>(rows[y], to + y * kWinogradPatch * kWidth);
      store_points<2>(rows[y], to + y * kWinogradPatch * kWidth);
    });
  }
}

// A chunk of channels at a batch of points.
struct Batch {
  const float* inputs;
  const float* filters;
  float* sums;
  int64_t channels;
  int64_t tile_pitch;
  bool continues;
  const char* ahead;  // Runs through the next chunk's filters.
  int64_t ahead_step;
};

template <int kRows, int kVectors>
MARQUET_INLINE void multiply_tiles(Batch& batch, int64_t point, int64_t first_tile, int64_t count) {
  constexpr int kWidth = kVectors * kLanes;
  constexpr int kFilterStride = kWinogradBatch * kWidth;
  const float* inputs = batch.inputs + (point * batch.tile_pitch + first_tile) * kWinogradChunk;
  float* to = batch.sums + (point * batch.tile_pitch + first_tile) * kWidth;
  for (; count > 0; --count, inputs += kRows * kWinogradChunk, to += kRows * kWidth) {
    F32 sums[kRows][kVectors];
    if (batch.continues) {
      unrolled<kRows * kVectors>(
          [&](int i) MARQUET_INLINE_LAMBDA { sums[i / kVectors][i % kVectors] = load(to + i * kLanes); });
    } else {
      unrolled<kRows * kVectors>([&](int i)
                                     MARQUET_INLINE_LAMBDA { sums[i / kVectors][i % kVectors] = F32{}; });
    }
    const float* a = inputs;
    const float* b = batch.filters + point * kWidth;
    do {
      unrolled<kLinesOf<kVectors>>([&](int i)
                                       MARQUET_INLINE_LAMBDA { prefetch_to_l2(batch.ahead + i * 64); });
      batch.ahead += batch.ahead_step;
      if constexpr (kMultipliesByLane) {
        F32 fours[kRows];
        MARQUET_UNROLL
        for (int r = 0; r < kRows; ++r) fours[r] = load(a + r * kWinogradChunk);
        add_lane_products<0>(sums, fours, b, kFilterStride);
        add_lane_products<1>(sums, fours, b, kFilterStride);
        add_lane_products<2>(sums, fours, b, kFilterStride);
        add_lane_products<3>(sums, fours, b, kFilterStride);
      } else {
        unrolled<kWinogradChannelUnit>([&](int k) MARQUET_INLINE_LAMBDA {
          add_outer_product(
              sums, [&](int r) MARQUET_INLINE_LAMBDA { return a[r * kWinogradChunk + k]; },
              [&](int v) MARQUET_INLINE_LAMBDA { return b + k * kFilterStride + v * kLanes; });
        });
        b += kWinogradChannelUnit * kFilterStride;
      }
      a += kWinogradChannelUnit;
    } while (a != inputs + batch.channels);
    unrolled<kRows * kVectors>(
        [&](int i) MARQUET_INLINE_LAMBDA { store(to + i * kLanes, sums[i / kVectors][i % kVectors]); });
  }
}

template <int kVectors>
void multiply_strip(const WinogradStrip& strip) {
  constexpr int kWidth = kVectors * kLanes;
  constexpr decltype(&transform_filters<0, kVectors>) kTransforms[] = {
      transform_filters<0, kVectors>, transform_filters<1, kVectors>, transform_filters<2, kVectors>};
  const TileRuns<kLaneRows<kVectors>> runs(strip.tiles);
  Batch batch{strip.inputs, strip.workspace, nullptr, 0, strip.tile_pitch, false, nullptr, 0};
  batch.ahead_step = (kWidth * sizeof(float) + runs.tiles - 1) / runs.tiles;
  const int64_t points_at_once = runs.tall == runs.tiles ? kWinogradBatch : 1;
  for (int64_t c = 0; c < strip.channels; c += kWinogradChunk, batch.continues = true) {
    batch.channels = strip.channels - c < kWinogradChunk ? strip.channels - c : kWinogradChunk;
    batch.sums = strip.sums;
    const float* filters = strip.filters + c * 9 * kWidth;
    batch.ahead = reinterpret_cast<const char*>(filters + batch.channels * 9 * kWidth);
    for (const auto transform : kTransforms) {
      transform(filters, batch.channels, strip.workspace);
      for (int64_t point = 0; point < kWinogradBatch; point += points_at_once) {
        runs.for_each([&](auto height, int64_t first, int64_t count) MARQUET_INLINE_LAMBDA {
          for (int64_t i = point; i < point + points_at_once; ++i) {
            multiply_tiles<decltype(height)::value, kVectors>(batch, i, first, count);
          }
        });
      }
      batch.inputs += kWinogradBatch * strip.tile_pitch * kWinogradChunk;
      batch.sums += kWinogradBatch * strip.tile_pitch * kWidth;
    }
  }
}

void multiply(const WinogradStrip& strip) {
  with_constant<kStripVectors>(strip.width / kLanes,
                               [&](auto vectors) { multiply_strip<decltype(vectors)::value>(strip); });
}

void transform_output(const float* sums, int64_t point_stride, const WinogradOutput& destination) {
  const WinogradOutput output = destination;
  for_each_vector(output.filters, [&](int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
    F32 columns[kWinogradPatch][kWinogradTile];
    _Pragma("GCC unroll 1") for (int x = 0; x < kWinogradPatch; ++x) {
      F32 column[kWinogradPatch];
      unrolled<kWinogradPatch>([&](int y) MARQUET_INLINE_LAMBDA {
        column[y] = load(sums + (y * kWinogradPatch + x) * point_stride + n);
      });
      interpolate(column, columns[x]);
    }
    const F32 bias = output.bias == nullptr ? F32{} : load(output.bias + n, lanes);
    for (int64_t y = 0; y < output.rows; ++y) {
      F32 row[kWinogradPatch];
      F32 results[kWinogradTile];
      unrolled<kWinogradPatch>([&](int x) MARQUET_INLINE_LAMBDA { row[x] = columns[x][y]; });
      interpolate(row, results);
      unrolled<kWinogradTile>([&](int x) MARQUET_INLINE_LAMBDA {
        if (x >= output.pixels) return;
        F32 result = results[x] + bias;
        if (output.residual != nullptr) {
          result += load(
              output.residual + y * output.residual_row_stride + x * output.residual_pixel_stride + n, lanes);
        }
        store(output.data + y * output.row_stride + x * output.pixel_stride + n,
              clamp(result, output.bounds.low, output.bounds.high), lanes);
      });
    }
  });
}

void combine(const float* const* from, int64_t points, const float* matrix, float* const* to, int64_t results,
             int64_t count) {
  constexpr int kFewer = kWinogradPatch - 1;
  with_constant<kWinogradMostPoints - kFewer>(points - kFewer, [&](auto more) MARQUET_INLINE_LAMBDA {
    constexpr int kPoints = kFewer + decltype(more)::value;
    for_each_vector(count, [&](int64_t c, auto lanes) MARQUET_INLINE_LAMBDA {
      F32 values[kPoints];
      unrolled<kPoints>([&](int j) MARQUET_INLINE_LAMBDA { values[j] = load(from[j] + c, lanes); });
      for (int64_t i = 0; i < results; ++i) {
        const float* factors = matrix + i * kPoints;
        F32 sums[2] = {values[0] * factors[0], values[1] * factors[1]};
        MARQUET_UNROLL
        for (int j = 2; j < kPoints; ++j) sums[j % 2] = fma(values[j], splat(factors[j]), sums[j % 2]);
        store(to[i] + c, sums[0] + sums[1], lanes);
      }
    });
  });
}

}  // namespace

MARQUET_KERNEL_TABLE(WinogradKernels) = {kStripVectors * kLanes, transform_input, multiply,
                                         transform_output,       combine,         measure};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
