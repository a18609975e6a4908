#include "backends/cpu/microkernels/patches.hpp"

#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

using Pair = float __attribute__((vector_size(8)));
using Four = float __attribute__((vector_size(16)));

template <class V>
MARQUET_INLINE void add_to(float* to, const float* from) {
  store_as(to, load_as<V>(to) + load_as<V>(from));
}

// At least a vector long. The last vector may overlap the one before, so it is read first.
template <class V>
MARQUET_INLINE void add_run(float* to, const float* from, int64_t length) {
  constexpr int64_t kEach = sizeof(V) / sizeof(float);
  const int64_t last = length - kEach;
  const V end = load_as<V>(to + last) + load_as<V>(from + last);
  for (int64_t i = 0; i < last; i += kEach) add_to<V>(to + i, from + i);
  store_as(to + last, end);
}

template <class Body>
MARQUET_INLINE void for_each_run(const RunSums& sums, Body body) {
  for (int64_t plane = 0; plane < sums.planes; ++plane) {
    const float* from = sums.from + plane * sums.from_plane;
    float* to = sums.to + plane * sums.to_plane;
    for (int64_t row = 0; row < sums.rows; ++row) body(to + row * sums.to_row, from + row * sums.from_row);
  }
}

void add_contiguous(RunSums sums) {
  if (sums.length == 1) return for_each_run(sums, add_to<float>);
  if (sums.length == 2) return for_each_run(sums, add_to<Pair>);
  if (sums.length == 4) return for_each_run(sums, add_to<Four>);
  for_each_run(sums, [length = sums.length](float* to, const float* from) MARQUET_INLINE_LAMBDA {
    if (length >= kLanes) return add_run<F32>(to, from, length);
    length >= 4 ? add_run<Four>(to, from, length) : add_run<Pair>(to, from, length);
  });
}

// The elements of each run from `first` on, a column at a time.
void add_strided(RunSums sums, int64_t first) {
  sums.from += first * sums.from_step;
  sums.to += first;
  for (int64_t i = first; i < sums.length; ++i, sums.from += sums.from_step, ++sums.to)
    for_each_run(sums, add_to<float>);
}

// For a source that is contiguous from row to row.
void add_transposed(RunSums sums) {
  const int64_t rows = sums.rows & -kLanes;
  const int64_t length = sums.length & -kLanes;
  for (int64_t plane = 0; plane < sums.planes; ++plane) {
    for (int64_t row = 0; row < rows; row += kLanes) {
      const float* from = sums.from + plane * sums.from_plane + row;
      float* to = sums.to + plane * sums.to_plane + row * sums.to_row;
      for (int64_t i = 0; i < length; i += kLanes, from += kLanes * sums.from_step, to += kLanes) {
        F32 square[kLanes];
        unrolled<kLanes>([&](int j) MARQUET_INLINE_LAMBDA { square[j] = load(from + j * sums.from_step); });
        transpose(square);
        unrolled<kLanes>([&](int j) MARQUET_INLINE_LAMBDA {
          store(to + j * sums.to_row, load(to + j * sums.to_row) + square[j]);
        });
      }
    }
  }
  RunSums below = sums;
  sums.rows = rows;
  add_strided(sums, length);
  if (rows == below.rows) return;
  below.from += rows;
  below.to += rows * below.to_row;
  below.rows -= rows;
  add_strided(below, 0);
}

// Likewise, for runs of one or two that start at every other float.
void add_zipped(RunSums sums) {
  // With runs of one, the floats between them get a negative zero, which changes nothing.
  const int64_t rows = (sums.rows + sums.length - 2) & -4;
  for (int64_t plane = 0; plane < sums.planes; ++plane) {
    const float* from = sums.from + plane * sums.from_plane;
    float* to = sums.to + plane * sums.to_plane;
    for (int64_t row = 0; row < rows; row += 4, to += 8) {
      const auto first = load_as<Four>(from + row);
      const Four second = sums.length == 1 ? -Four{} : load_as<Four>(from + row + sums.from_step);
      store_as(to, load_as<Four>(to) + __builtin_shufflevector(first, second, 0, 4, 1, 5));
      store_as(to + 4, load_as<Four>(to + 4) + __builtin_shufflevector(first, second, 2, 6, 3, 7));
    }
  }
  sums.from += rows;
  sums.to += 2 * rows;
  sums.rows -= rows;
  if (sums.rows > 0) add_strided(sums, 0);
}

void add_runs(const RunSums& given) {
  RunSums sums = given;
  if (sums.length == 1) sums.from_step = 1;
  if (sums.from_step == 1 && sums.from_row == sums.length && sums.to_row == sums.length) {
    sums.length *= sums.rows;
    sums.rows = 1;
  }
  if (sums.from_row == 1 && sums.to_row == 2 && sums.length <= 2) return add_zipped(sums);
  if (sums.from_step == 1) return add_contiguous(sums);
  sums.from_row == 1 && sums.length >= kLanes ? add_transposed(sums) : add_strided(sums, 0);
}

// The two pixels on an axis between which a place lies, and the second one's share.
struct Between {
  // The whole part is added as an integer, so the share is as precise on a large image as on a small one.
  MARQUET_INLINE Between(int64_t start, float offset) {
    constexpr float kFarthest = 0x1p60F;
    if (!(__builtin_fabsf(offset) < kFarthest)) return;
    auto whole = static_cast<int64_t>(offset);
    whole -= offset < static_cast<float>(whole) ? 1 : 0;
    first = start + whole;
    share = offset - static_cast<float>(whole);
  }

  int64_t first = -2;
  float share = 0;
};

void sample(const OffsetSamples& given) {
  const OffsetSamples job = given;
  for (int64_t i = 0; i < job.count; ++i) {
    const Between y(job.y, job.y_offsets[i * job.offset_step]);
    const Between x(job.x + i * job.x_step, job.x_offsets[i * job.offset_step]);
    float factor = job.factors == nullptr ? 1 : job.factors[i * job.factor_step];
    const auto is_within = [](int64_t index, int64_t size) MARQUET_INLINE_LAMBDA {
      return static_cast<uint64_t>(index) < static_cast<uint64_t>(size);
    };
    const float* corners[4];
    if (is_within(y.first, job.height - 1) && is_within(x.first, job.width - 1)) {
      const float* first = job.image + y.first * job.row_stride + x.first * job.pixel_stride;
      unrolled<4>([&](int c) MARQUET_INLINE_LAMBDA {
        corners[c] = first + c / 2 * job.row_stride + c % 2 * job.pixel_stride;
      });
    } else {
      // A place that is a whole pixel outside reads nothing, not even a NaN.
      const bool touches = is_within(y.first + (y.share > 0), job.height + (y.share > 0)) &&
                           is_within(x.first + (x.share > 0), job.width + (x.share > 0));
      if (!touches) factor = 0;
      unrolled<4>([&](int c) MARQUET_INLINE_LAMBDA {
        const int64_t row = y.first + c / 2;
        const int64_t column = x.first + c % 2;
        corners[c] = touches && is_within(row, job.height) && is_within(column, job.width)
                         ? job.image + row * job.row_stride + column * job.pixel_stride
                         : job.zeros;
      });
    }
    const float upper = factor * (1 - y.share);
    const float lower = factor * y.share;
    const F32 weights[] = {splat(upper * (1 - x.share)), splat(upper * x.share), splat(lower * (1 - x.share)),
                           splat(lower * x.share)};
    float* to = job.to.data + i * job.to.stride;
    for_each_vector(job.channels, [&](int64_t c, auto lanes) MARQUET_INLINE_LAMBDA {
      F32 sum = weights[0] * load(corners[0] + c, lanes);
      unrolled<3>([&](int j) MARQUET_INLINE_LAMBDA {
        sum = fma(weights[j + 1], load(corners[j + 1] + c, lanes), sum);
      });
      store(to + c, sum, lanes);
    });
  }
}

}  // namespace

MARQUET_KERNEL_TABLE(PatchKernels) = {.isa = kIsa, .add_runs = add_runs, .sample = sample};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
