#include "backends/cpu/microkernels/planes.hpp"

#include "backends/cpu/microkernels/sampling_rows.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

using sampling::for_each_band;
using sampling::larger_number;

template <bool kMax>
MARQUET_INLINE F32 combined(F32 total, F32 x) {
  return kMax ? larger_number(x, total) : total + x;
}

template <Pooling kPooling>
void fold_rows_as(const RowFold job) {
  constexpr bool kMax = kPooling == Pooling::kMax;
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* x = job.x.data + row * job.x.stride;
    float* y = job.y.data + row * job.y.stride;
    const auto fold = [&](auto vectors, int64_t first, auto lanes) MARQUET_INLINE_LAMBDA {
      constexpr int kVectors = decltype(vectors)::value;
      F32 totals[kVectors];
      unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
        totals[v] = job.starts ? splat(kMax ? -kInfinity : 0) : load(y + first + v * kLanes, lanes);
      });
      for (int64_t tap = 0; tap < job.taps; ++tap) {
        unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
          F32 term = load(x + tap * job.tap_stride + first + v * kLanes, lanes);
          if constexpr (kPooling == Pooling::kSumOfPowers) {
            const F32 size = term = abs(term);
            for (int64_t power = 1; power < job.power; ++power) term *= size;
          }
          totals[v] = combined<kMax>(totals[v], term);
        });
      }
      unrolled<kVectors>([&](int v)
                             MARQUET_INLINE_LAMBDA { store(y + first + v * kLanes, totals[v], lanes); });
    };
    int64_t first = 0;
    for (; first + 4 * kLanes <= job.columns; first += 4 * kLanes) fold(Constant<4>{}, first, Whole{});
    for (; first + kLanes <= job.columns; first += kLanes) fold(Constant<1>{}, first, Whole{});
    if (first < job.columns) fold(Constant<1>{}, first, Tail(job.columns - first));
  }
}

void fold_rows(const RowFold& job) {
  if (job.pooling == Pooling::kMax) return fold_rows_as<Pooling::kMax>(job);
  job.pooling == Pooling::kSum ? fold_rows_as<Pooling::kSum>(job) : fold_rows_as<Pooling::kSumOfPowers>(job);
}

// Elements that lie `stride` apart, of which the first `count` matter. kStride is 0 for any.
template <int kStride>
MARQUET_INLINE F32 load_every(const float* x, int64_t stride, int64_t count) {
  if constexpr (kStride == 0) {
    F32 value{};
    for (int lane = 0; lane < kLanes && lane < count; ++lane) value[lane] = x[lane * stride];
    return value;
  } else if constexpr (kStride == 1) {
    return load(x);
  } else {
    constexpr int kHalf = kStride / 2;
    return even_lanes(load_every<kHalf>(x, kHalf, count),
                      load_every<kHalf>(x + kHalf * kLanes, kHalf, count));
  }
}

// Makes each element the fold of its window, in as many passes as the window's size has bits. Each pass
// doubles the window, or doubles it and adds an element, which `single` keeps.
template <bool kMax>
void widen_windows(float* line, float* single, int64_t length, int64_t taps, int64_t dilation) {
  for (int64_t at = 0; at < length; at += kLanes) store(single + at, load(line + at));
  for (int bit = 62 - __builtin_clzll(taps); bit >= 0; --bit) {
    const int64_t width = taps >> bit;
    const int64_t half = width / 2 * dilation;
    for (int64_t at = 0; at < length - (width - 1) * dilation; at += kLanes) {
      const F32 doubled = combined<kMax>(load(line + at), load(line + at + half));
      store(line + at, width % 2 == 0 ? doubled : combined<kMax>(doubled, load(single + at + 2 * half)));
    }
  }
}

template <bool kMax, int kStride>
void fold_windows_as(const WindowFold job) {
  constexpr int64_t kManyTaps = 12;
  const bool widens = job.taps >= kManyTaps * job.stride;
  const int64_t taps = widens ? 1 : job.taps;
  for (int64_t row = 0; row < job.rows; ++row) {
    float* x = job.x.data + row * job.x.stride;
    float* y = job.y.data + row * job.y.stride;
    if (widens) widen_windows<kMax>(x, job.x.data - job.x.stride, job.length, job.taps, job.dilation);
    for_each_band<float>(job.columns, [&](auto vectors, int64_t first, auto lanes) MARQUET_INLINE_LAMBDA {
      constexpr int kVectors = decltype(vectors)::value;
      const auto tap_of = [&](int v, int64_t tap) MARQUET_INLINE_LAMBDA {
        const float* start = x + (first + v * kLanes) * job.stride + tap * job.dilation;
        return load_every<kStride>(start, job.stride, job.columns);
      };
      F32 totals[kVectors];
      unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { totals[v] = tap_of(v, 0); });
      for (int64_t tap = 1; tap < taps; ++tap)
        unrolled<kVectors>(
            [&](int v) MARQUET_INLINE_LAMBDA { totals[v] = combined<kMax>(totals[v], tap_of(v, tap)); });
      unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
        const int64_t at = first + v * kLanes;
        if (!kMax && job.column_divisors != nullptr)
          totals[v] /= load(job.column_divisors + at, lanes) * job.row_divisors[row];
        store(y + at, !kMax && job.takes_square_root ? sqrt(totals[v]) : totals[v], lanes);
      });
    });
  }
}

template <bool kMax>
void fold_windows_by_stride(const WindowFold& job) {
  if (job.stride == 1) return fold_windows_as<kMax, 1>(job);
  if (job.stride == 2) return fold_windows_as<kMax, 2>(job);
  job.stride == 4 ? fold_windows_as<kMax, 4>(job) : fold_windows_as<kMax, 0>(job);
}

void fold_windows(const WindowFold& job) {
  job.pooling == Pooling::kMax ? fold_windows_by_stride<true>(job) : fold_windows_by_stride<false>(job);
}

template <class T>
struct LanesOf {
  typedef T Type __attribute__((vector_size(kLanes * sizeof(T))));
};

template <class T>
MARQUET_INLINE F32 load_samples(const T* x, int64_t count) {
  if constexpr (__is_same(T, float)) {
    return count >= kLanes ? load(x) : load(x, Tail(count));
  } else {
    I32 whole{};
    if (count >= kLanes) {
      unrolled<kLanes>([&](int lane) MARQUET_INLINE_LAMBDA { whole[lane] = x[lane]; });
    } else {
      for (int lane = 0; lane < count; ++lane) whole[lane] = x[lane];
    }
    return to_float(whole);
  }
}

template <class T>
MARQUET_INLINE void store_samples(T* y, F32 value, int64_t count) {
  if constexpr (__is_same(T, float)) {
    count >= kLanes ? store(y, value) : store(y, value, Tail(count));
  } else {
    constexpr float kLowest = __is_same(T, int8_t) ? -128 : 0;
    const auto halves =
        __builtin_convertvector(to_int(clamp(value, kLowest, kLowest + 255)), LanesOf<int16_t>::Type);
    const auto bytes = __builtin_convertvector(halves, typename LanesOf<T>::Type);
    if (count >= kLanes) return store_as(y, bytes);
    for (int lane = 0; lane < count; ++lane) y[lane] = bytes[lane];
  }
}

template <int... kLane>
MARQUET_INLINE F32 gathered(const float* line, const int32_t* indices, LaneList<kLane...>) {
  return F32{line[indices[kLane]]...};
}

// The elements of `line` that the indices name. With kIsLocal, they count from its start and are below
// kLanes.
template <bool kIsLocal>
MARQUET_INLINE F32 picked(const float* line, const int32_t* indices) {
#if defined(__AVX512F__)
  if (kIsLocal) return _mm512_permutexvar_ps(load_as<__m512i>(indices), load(line));
#elif defined(__AVX2__)
  if (kIsLocal) return _mm256_permutevar8x32_ps(load(line), load_as<__m256i>(indices));
#endif
  return gathered(line, indices, list_lanes<kLanes>());
}

// kTaps is 0 for any number.
template <bool kIsLocal, int kTaps, class T>
MARQUET_INLINE void filter_line(const LineFilter filter, const float* line, T* y) {
  const int64_t taps = kTaps > 0 ? kTaps : filter.taps;
  const int32_t* start = filter.starts;
  for (int64_t at = 0; at < filter.outputs; at += kLanes) {
    const float* from = kIsLocal ? line + *start++ : line;
    F32 sum = picked<kIsLocal>(from, filter.indices + at * taps);
    if (kTaps != 1) sum *= load(filter.weights + at * taps);
    for (int64_t entry = at * taps + kLanes; entry < (at + kLanes) * taps; entry += kLanes)
      sum = fma(load(filter.weights + entry), picked<kIsLocal>(from, filter.indices + entry), sum);
    store_samples(y + at, sum, filter.outputs - at);
  }
}

template <bool kIsLocal, class T>
void filter_line_by_taps(const LineFilter& filter, const float* line, T* y) {
  if (filter.weights == nullptr) return filter_line<kIsLocal, 1>(filter, line, y);
  filter.taps == 2 ? filter_line<kIsLocal, 2>(filter, line, y) : filter_line<kIsLocal, 0>(filter, line, y);
}

template <class T>
void blend_line(const RowResize& job, int64_t row, float* line) {
  const int64_t length = job.length;
  const auto source = [&](int64_t tap) {
    return static_cast<const T*>(job.x) + job.indices[row * job.taps + tap] * job.x_stride;
  };
  const T* first = source(0);
  if (job.taps == 1) {
    for (int64_t at = 0; at < length; at += kLanes) store(line + at, load_samples(first + at, length - at));
  }
  // Filters of several taps have an even number.
  for (int64_t tap = 0; tap + 1 < job.taps; tap += 2) {
    const T* a = source(tap);
    const T* b = source(tap + 1);
    const F32 of_a = splat(job.weights[row * job.taps + tap]);
    const F32 of_b = splat(job.weights[row * job.taps + tap + 1]);
    for (int64_t at = 0; at < length; at += kLanes) {
      const F32 sum = fma(of_a, load_samples(a + at, length - at), tap == 0 ? F32{} : load(line + at));
      store(line + at, fma(of_b, load_samples(b + at, length - at), sum));
    }
  }
}

// Several lines are written before any is read, since a load that spans two recent stores has to wait.
template <class T>
void resize_rows_as(const RowResize job) {
  for (int64_t first = 0; first < job.rows; first += kResizedAtOnce) {
    const int64_t end = first + kResizedAtOnce < job.rows ? first + kResizedAtOnce : job.rows;
    const auto line_of = [&](int64_t row) { return job.lines + (row - first) * (job.length + kLineSlack); };
    const auto repeats = [&](int64_t row) {
      return job.taps == 1 && row > 0 && job.indices[row] == job.indices[row - 1];
    };
    const bool in_place = __is_same(T, float) && job.taps == 1 && job.length >= kLanes;
    for (int64_t row = first; row < end && !in_place; ++row) {
      if (!repeats(row)) blend_line<T>(job, row, line_of(row));
    }
    for (int64_t row = first; row < end; ++row) {
      T* y = static_cast<T*>(job.y) + row * job.y_stride;
      const float* line =
          in_place ? static_cast<const float*>(job.x) + job.indices[row] * job.x_stride : line_of(row);
      if (repeats(row)) {
        __builtin_memcpy(y, y - job.y_stride, job.across.outputs * sizeof(T));
      } else if (job.across.starts != nullptr) {
        filter_line_by_taps<true>(job.across, line, y);
      } else {
        filter_line_by_taps<false>(job.across, line, y);
      }
    }
  }
}

// The commonest resize of all gives each element twice.
void double_rows(const RowResize job) {
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* x = static_cast<const float*>(job.x) + job.indices[row] * job.x_stride;
    float* y = static_cast<float*>(job.y) + row * job.y_stride;
    for (int64_t at = 0; at < job.length; at += kLanes) {
      const int64_t first = at + kLanes <= job.length ? at : job.length - kLanes;
      const F32 value = load(x + first);
      store(y + 2 * first, zip_low(value, value));
      store(y + 2 * first + kLanes, zip_high(value, value));
    }
  }
}

void resize_rows(const RowResize& job) {
  if (job.across.doubles && job.taps == 1 && job.length >= kLanes) return double_rows(job);
  if (job.sample == Sample::kFloat32) return resize_rows_as<float>(job);
  job.sample == Sample::kUint8 ? resize_rows_as<uint8_t>(job) : resize_rows_as<int8_t>(job);
}

void raise(float weight, const float* x, int64_t count, float* y) {
  for_each_vector(count, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    store(y + at, larger_number(load(x + at, lanes) * weight, load(y + at, lanes)), lanes);
  });
}

}  // namespace

MARQUET_KERNEL_TABLE(PlaneKernels) = {.isa = kIsa,
                                      .lanes = kLanes,
                                      .fold_rows = fold_rows,
                                      .fold_windows = fold_windows,
                                      .resize_rows = resize_rows,
                                      .raise = raise};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
