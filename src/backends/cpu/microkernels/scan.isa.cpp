#include "backends/cpu/microkernels/scan.hpp"

#include "backends/cpu/microkernels/axis_vectors.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace axis {
namespace {

// The state of one line's scan or, where V is a vector, of several.
template <class V, bool kMultiplies>
struct Total {
  static MARQUET_INLINE Total start() { return {kMultiplies ? V{} + 1 : V{}}; }
  MARQUET_INLINE V take(V x, bool exclusive) {
    const V before = total;
    total = kMultiplies ? total * x : total + x;
    return exclusive ? before : total;
  }

  V total;
};

// The sum is e^peak * (1 + rest).
struct LogOfSum {
  static MARQUET_INLINE LogOfSum start() { return {splat(-kInfinity), F32{}}; }
  MARQUET_INLINE F32 take(F32 x, bool exclusive) {
    const LogOfSum before = *this;
    const F32 ratio = x == peak ? splat(1) : decay(-abs(x - peak));
    rest = x > peak ? fma(rest, ratio, ratio) : rest + ratio;
    peak = max_or_nan(x, peak);
    return exclusive ? before.peak + log1p(before.rest) : peak + log1p(rest);
  }

  F32 peak;
  F32 rest;
};

// Rows side by side hide the latency of each one's chain.
template <class State, class Stored, class T, int kRows, bool kExclusive>
MARQUET_INLINE void scan_some_rows(const Scan& job, int64_t first) {
  const int64_t step = job.reverse ? -1 : 1;
  const Stored* x = static_cast<const Stored*>(job.x.data) + first * job.x.stride;
  Stored* y = static_cast<Stored*>(job.y) + first * job.y_stride;
  State states[kRows];
  unrolled<kRows>([&](int row) MARQUET_INLINE_LAMBDA { states[row] = State::start(); });
  for (int64_t at = job.reverse ? job.columns - 1 : 0, left = job.columns; left > 0; at += step, --left) {
    T terms[kRows];
    unrolled<kRows>([&](int row) MARQUET_INLINE_LAMBDA { terms[row] = x[row * job.x.stride + at]; });
    unrolled<kRows>([&](int row) MARQUET_INLINE_LAMBDA {
      y[row * job.y_stride + at] = static_cast<Stored>(states[row].take(terms[row], kExclusive));
    });
  }
}

template <class State, class Stored, class T>
__attribute__((noinline)) void scan_rows_as(const Scan& given) {
  constexpr int kRows = 3;
  const Scan job = given;
  int64_t row = 0;
  for (; !job.exclusive && row + kRows <= job.rows; row += kRows)
    scan_some_rows<State, Stored, T, kRows, false>(job, row);
  for (; row < job.rows; ++row)
    job.exclusive ? scan_some_rows<State, Stored, T, 1, true>(job, row)
                  : scan_some_rows<State, Stored, T, 1, false>(job, row);
}

// Takes a strip of columns a few rows at a time, so that memory is read nearly in order. The columns that
// fill no vector are scanned by a `Single` each, unless that is the same as `State`.
template <class State, class Single, class Stored, class T>
__attribute__((noinline)) void scan_columns_as(const Scan& given) {
  constexpr int64_t kStrip = 1024;
  constexpr int kRun = 4;
  const Scan job = given;
  const int64_t origin = job.reverse ? job.rows - 1 : 0;
  const int64_t x_step = job.reverse ? -job.x.stride : job.x.stride;
  const int64_t y_step = job.reverse ? -job.y_stride : job.y_stride;
  for (int64_t left = 0; left < job.columns; left += kStrip) {
    const int64_t width = at_most(job.columns - left, kStrip);
    State states[kStrip / kWidth<T>];
    Single singles[kWidth<T>];
    for (int64_t at = 0; at < width; at += kWidth<T>) states[at / kWidth<T>] = State::start();
    for (Single& single : singles) single = Single::start();
    const int64_t whole = __is_same(Single, State) ? width : width - width % kWidth<T>;
    const int64_t run = whole == 0 ? 16 * kRun : kRun;
    for (int64_t first = 0; first < job.rows; first += run) {
      const Stored* x =
          static_cast<const Stored*>(job.x.data) + origin * job.x.stride + first * x_step + left;
      Stored* y = static_cast<Stored*>(job.y) + origin * job.y_stride + first * y_step + left;
      const int64_t rows = at_most(job.rows - first, run);
      each_vector<T>(whole, [&]<class Lanes>(int64_t at, Lanes lanes) MARQUET_INLINE_LAMBDA {
        if constexpr (__is_same(Lanes, Whole) || __is_same(Single, State)) {
          State state = states[at / kWidth<T>];
          if (__is_same(Lanes, Whole) && rows == kRun && !job.exclusive) {
            // All loads come first, since a load waits for a store that is a multiple of 4 KiB away.
            Vec<T> terms[kRun];
            unrolled<kRun>([&](int row)
                               MARQUET_INLINE_LAMBDA { terms[row] = read<T>(x + row * x_step + at); });
            unrolled<kRun>([&](int row) MARQUET_INLINE_LAMBDA {
              write(y + row * y_step + at, state.take(terms[row], false));
            });
          } else {
            for (int64_t row = 0; row < rows; ++row)
              write(y + row * y_step + at, state.take(read<T>(x + row * x_step + at, lanes), job.exclusive),
                    lanes);
          }
          states[at / kWidth<T>] = state;
        }
      });
      if constexpr (!__is_same(Single, State)) {
        for (int64_t at = whole; at < width; ++at) {
          Single state = singles[at - whole];
          for (int64_t row = 0; row < rows; ++row)
            y[row * y_step + at] = static_cast<Stored>(state.take(x[row * x_step + at], job.exclusive));
          singles[at - whole] = state;
        }
      }
    }
  }
}

// Calls `body(stored, total, multiplies)`. Integers are unsigned, where overflow is defined.
template <class Body>
MARQUET_INLINE void with_arithmetic(const Scan& job, int64_t length, Body body) {
  const auto with_types = [&](auto stored, auto total) MARQUET_INLINE_LAMBDA {
    job.running == Running::kProduct ? body(stored, total, Constant<1>{})
                                     : body(stored, total, Constant<0>{});
  };
  if (job.element == AxisElement::kFloat32)
    return length <= Scan::kMostInFloat32 ? with_types(float{}, float{}) : with_types(float{}, double{});
  if (job.element == AxisElement::kFloat64) return with_types(double{}, double{});
  job.element == AxisElement::kInt32 ? with_types(uint32_t{}, uint32_t{})
                                     : with_types(uint64_t{}, uint64_t{});
}

void scan_rows(const Scan& job) {
  with_arithmetic(job, job.columns,
                  [&]<class Stored, class T, int kMultiplies>(Stored, T, Constant<kMultiplies>) {
                    scan_rows_as<Total<T, kMultiplies != 0>, Stored, T>(job);
                  });
}

void scan_columns(const Scan& job) {
  if (job.running == Running::kLogOfSum) return scan_columns_as<LogOfSum, LogOfSum, float, float>(job);
  with_arithmetic(
      job, job.rows, [&]<class Stored, class T, int kMultiplies>(Stored, T, Constant<kMultiplies>) {
        scan_columns_as<Total<Vec<T>, kMultiplies != 0>, Total<T, kMultiplies != 0>, Stored, T>(job);
      });
}

}  // namespace
}  // namespace axis

MARQUET_KERNEL_TABLE(ScanKernels) = {kIsa, axis::scan_rows, axis::scan_columns};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
