#pragma once

// Part of reduction.isa.cpp: Softmax and LogSoftmax of floats or doubles.

#include "backends/cpu/microkernels/axis_folds.hpp"
#include "backends/cpu/microkernels/reduction.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE::axis {

// A softmax's sum has the peak's 1, beside which small terms would vanish, and its logarithm needs them. So
// each lane holds its largest term back. Returns the one to add now.
template <class V>
MARQUET_INLINE V hold_largest(V& largest, V term) {
  const V lesser = smaller(largest, term);
  largest = larger(largest, term);
  return lesser;
}

// The sum of e^(x - peak), still to be joined across the lanes, whose terms are stored in `y`. For a
// logarithm: that sum less 1, and none are stored. Meanwhile it fetches what lies `ahead` of both.
template <bool kLogarithm, class T>
__attribute__((noinline)) Vec<T> sum_decays(const T* x, int64_t count, T peak, T* y, int64_t ahead = 0) {
  using V = Vec<T>;
  constexpr int64_t kStep = kSeveral * kWidth<T>;
  V largest{};
  const auto take = [&](V term, int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    if constexpr (kLogarithm) return hold_largest(largest, term);
    write(y + at, term, lanes);
    return term;
  };
  V total{};
  int64_t at = 0;
  if constexpr (__is_same(T, float)) {
    while (at + kStep <= count) {
      V part{};
      for (const int64_t end = at_most(count - kStep + 1, at + kRun * kStep); at < end; at += kStep) {
        unrolled<kLinesOf<kSeveral>>([&](int line) MARQUET_INLINE_LAMBDA {
          prefetch_ahead(x + at, ahead + line * kLineFloats);
          prefetch_ahead(y + at, ahead + line * kLineFloats);
        });
        Several terms = decay(minus(load_several(x + at), peak));
        const auto term = [&](int i) MARQUET_INLINE_LAMBDA {
          return take(terms.parts[i], at + i * kLanes, Whole{});
        };
        part += (term(0) + term(1)) + (term(2) + term(3));
      }
      total += part;
    }
  }
  each_vector<T>(count - at, [&](int64_t offset, auto lanes) MARQUET_INLINE_LAMBDA {
    const V value = filled<T>(read<T>(x + at + offset, lanes), lanes, all(lowest<T>()));
    total += take(decayed(value - peak), at + offset, lanes);
  });
  if constexpr (!kLogarithm) return total;
  // Only the first lane that holds a 1 leaves it out.
  const uint64_t ones = lane_bits(largest == T{1}) | uint64_t{1} << kWidth<T>;
  return total + (numbered<T>() == static_cast<SignedLike<T>>(__builtin_ctzll(ones)) ? V{} : largest);
}

// Short rows go in groups, which share the joins of their lanes and one logarithm or division.
template <bool kLogarithm, class T>
void softmax_groups(const SoftmaxOf<T>& given) {
  using V = Vec<T>;
  constexpr int64_t kShortRow = 256;
  const SoftmaxOf<T> job = given;
  const int64_t group = job.columns <= kShortRow ? kWidth<T> : 1;
  for (int64_t first = 0; first < job.rows; first += group) {
    const int64_t rows = at_most(job.rows - first, group);
    const auto x = [&](int64_t row)
                       MARQUET_INLINE_LAMBDA { return job.x.data + (first + row) * job.x.stride; };
    const auto y = [&](int64_t row)
                       MARQUET_INLINE_LAMBDA { return job.y.data + (first + row) * job.y.stride; };
    const V peaks = fold_group<Peak<T>, T>({x(0), job.x.stride}, rows, job.columns);
    V parts[kWidth<T>];
    parts[0] = V{};
    for (int64_t row = 0; row < rows; ++row)
      parts[row] = sum_decays<kLogarithm, T>(x(row), job.columns, peaks[row], y(row), group * job.x.stride);
    const V sums = join_each<Sum<T>>(parts, rows);
    const V lasts = kLogarithm ? log_of_one_more(sums) : T{1} / sums;
    for (int64_t row = 0; row < rows; ++row) {
      const T* from = kLogarithm ? x(row) : y(row);
      T* to = y(row);
      const V peak = all<T>(peaks[row]);
      const V last = all<T>(lasts[row]);
      each_vector<T>(job.columns, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
        const V value = read<T>(from + at, lanes);
        write(to + at, kLogarithm ? (value - peak) - last : value * last, lanes);
      });
    }
  }
}

template <class T>
void softmax_rows(const SoftmaxOf<T>& job) {
  job.logarithm ? softmax_groups<true>(job) : softmax_groups<false>(job);
}

// Each pass takes a strip of columns a few rows at a time, so that memory is read nearly in order.
template <class T>
void softmax_columns(const SoftmaxOf<T>& given) {
  using V = Vec<T>;
  constexpr int64_t kStrip = 2048 / sizeof(T);
  constexpr int64_t kRowsAtOnce = 4;
  struct Columns {
    V peak, largest, part, sum;
  };
  const SoftmaxOf<T> job = given;
  for (int64_t left = 0; left < job.columns; left += kStrip) {
    const int64_t width = at_most(job.columns - left, kStrip);
    const int64_t vectors = (width + kWidth<T> - 1) / kWidth<T>;
    Columns states[kStrip / kWidth<T>];
    for (int64_t v = 0; v < vectors; ++v) states[v] = {all(lowest<T>()), V{}, V{}, V{}};
    // Calls `body(state, x, y, lanes)` for each vector of these rows.
    const auto pass = [&](int64_t begin, int64_t end, auto body) MARQUET_INLINE_LAMBDA {
      const int64_t run = vectors > 2 ? kRowsAtOnce : kRun;
      for (int64_t first = begin; first < end; first += run) {
        const int64_t stop = at_most(first + run, end);
        each_vector<T>(width, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
          Columns state = states[at / kWidth<T>];
          for (int64_t row = first; row < stop; ++row)
            body(state, job.x.data + row * job.x.stride + left + at,
                 job.y.data + row * job.y.stride + left + at, lanes);
          states[at / kWidth<T>] = state;
        });
      }
    };
    pass(0, job.rows, [](Columns& state, const T* x, T*, auto lanes) MARQUET_INLINE_LAMBDA {
      state.peak = larger(read<T>(x, lanes), state.peak);
    });
    for (int64_t first = 0; first < job.rows; first += kRun) {
      pass(first, at_most(first + kRun, job.rows),
           [&](Columns& state, const T* x, T* y, auto lanes) MARQUET_INLINE_LAMBDA {
             const V shifted = read<T>(x, lanes) - state.peak;
             const V term = decayed(shifted);
             write(y, job.logarithm ? shifted : term, lanes);
             state.part += job.logarithm ? hold_largest(state.largest, term) : term;
           });
      for (int64_t v = 0; v < vectors; ++v) {
        states[v].sum += states[v].part;
        states[v].part = V{};
      }
    }
    for (int64_t v = 0; v < vectors; ++v) {
      Columns& state = states[v];
      state.sum = job.logarithm ? log_of_one_more(state.sum + (state.largest - T{1})) : T{1} / state.sum;
    }
    pass(0, job.rows, [&](Columns& state, const T*, T* y, auto lanes) MARQUET_INLINE_LAMBDA {
      const V stored = read<T>(y, lanes);
      write(y, job.logarithm ? stored - state.sum : stored * state.sum, lanes);
    });
  }
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE::axis
