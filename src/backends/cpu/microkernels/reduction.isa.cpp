#include "backends/cpu/microkernels/reduction.hpp"

#include "backends/cpu/microkernels/axis_softmax.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace axis {
namespace {

// Calls `body(folder, stored)` with an element of the type that is stored.
template <class Body>
MARQUET_INLINE void with_folder(const Folding& job, Body body) {
  const auto with_arithmetic = [&]<class T>(T zero) MARQUET_INLINE_LAMBDA {
    if (job.fold == Fold::kSum) return body(Sum<T>{}, zero);
    if (job.fold == Fold::kSumOfSquares) return body(SumOfSquares<T>{}, zero);
    job.fold == Fold::kProduct ? body(Product<T>{}, zero) : body(SumOfMagnitudes<T>{}, zero);
  };
  if (job.fold == Fold::kWideSum) return body(Sum<int64_t>{}, int32_t{});
  with_element(job.element, [&]<class T>(T zero) MARQUET_INLINE_LAMBDA {
    if (job.fold == Fold::kMax) return body(Maximum<T>{}, zero);
    if (job.fold == Fold::kMin) return body(Minimum<T>{}, zero);
    if constexpr (kIsReal<T>) {
      job.fold == Fold::kSumOfDecays ? body(SumOfDecays<T>{}, zero) : with_arithmetic(zero);
    } else if constexpr (sizeof(T) == 4) {
      with_arithmetic(uint32_t{});
    } else if constexpr (sizeof(T) == 8) {
      with_arithmetic(uint64_t{});
    }
  });
}

// Joins totals with the results that are there, if it `continues`, and divides them.
template <class Folder, class T = typename Folder::Number>
__attribute__((noinline)) void deliver(const Vec<T>* totals, T* results, int64_t count, bool continues,
                                       double divisor) {
  each_vector<T>(count, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    Vec<T> total = *totals++;
    if (continues) total = Folder::join(read<T>(results + at, lanes), total);
    if constexpr (kIsReal<T>) {
      if (divisor != 1) total /= static_cast<T>(divisor);
    }
    write(results + at, total, lanes);
  });
}

template <class Folder, class Stored, class T = typename Folder::Number>
__attribute__((noinline)) void fold_rows_as(const Folding& given) {
  const Folding job = given;
  for (int64_t first = 0; first < job.rows; first += kWidth<T>) {
    const int64_t rows = at_most(job.rows - first, kWidth<T>);
    const Vec<T> totals = fold_group<Folder, Stored>(
        {static_cast<const Stored*>(job.x.data) + first * job.x.stride, job.x.stride}, rows, job.columns,
        job.centres == nullptr ? nullptr : static_cast<const T*>(job.centres) + first);
    deliver<typename Folder::Joiner>(&totals, static_cast<T*>(job.results) + first, rows, job.continues,
                                     job.divisor);
  }
}

// Folds rows [first, end) of kVectors vectors' columns.
template <class Folder, class Stored, int kVectors, class T = typename Folder::Number>
MARQUET_INLINE void fold_band(const Folding& job, int64_t first, int64_t end, int64_t column, auto lanes,
                              Vec<T>* results) {
  Vec<T> totals[kVectors];
  Vec<T> centres[kVectors];
  unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
    totals[v] = Folder::identity();
    centres[v] = Folder::kCentres && job.centres != nullptr
                     ? read<T>(static_cast<const T*>(job.centres) + column + v * kWidth<T>, lanes)
                     : Vec<T>{};
  });
  const Stored* x = static_cast<const Stored*>(job.x.data) + first * job.x.stride + column;
  for (int64_t row = first; row < end; ++row, x += job.x.stride) {
    unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      totals[v] = Folder::join(totals[v], Folder::term(read<T>(x + v * kWidth<T>, lanes), centres[v]));
    });
  }
  unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { results[v] = totals[v]; });
}

template <class Folder, class Stored, class T = typename Folder::Number>
__attribute__((noinline)) void fold_columns_as(const Folding& given) {
  constexpr int64_t kBand = kChains * kWidth<T>;
  constexpr int64_t kStrip = 8 * kBand;
  const Folding job = given;
  // Few rows at a time, so that memory is read nearly in order. Long ones may all fall in one set of a cache.
  const int64_t run = job.columns >= 1024 ? 8 : job.columns > 64 ? 16 : 64;
  for (int64_t first = 0; first < job.rows; first += run) {
    const int64_t end = at_most(first + run, job.rows);
    for (int64_t left = 0; left < job.columns; left += kStrip) {
      const int64_t width = at_most(job.columns - left, kStrip);
      Vec<T> totals[kStrip / kWidth<T>];
      int64_t at = 0;
      for (; at + kBand <= width; at += kBand)
        fold_band<Folder, Stored, kChains>(job, first, end, left + at, Whole{}, totals + at / kWidth<T>);
      each_vector<T>(width - at, [&](int64_t offset, auto lanes) MARQUET_INLINE_LAMBDA {
        fold_band<Folder, Stored, 1>(job, first, end, left + at + offset, lanes,
                                     totals + (at + offset) / kWidth<T>);
      });
      deliver<typename Folder::Joiner>(totals, static_cast<T*>(job.results) + left, width,
                                       job.continues || first > 0, end == job.rows ? job.divisor : 1);
    }
  }
}

void fold_rows(const Folding& job) {
  with_folder(job, [&]<class Folder, class Stored>(Folder, Stored) { fold_rows_as<Folder, Stored>(job); });
}

void fold_columns(const Folding& job) {
  with_folder(job, [&]<class Folder, class Stored>(Folder, Stored) { fold_columns_as<Folder, Stored>(job); });
}

template <class T>
void divide(const AxisDivision<T>& given) {
  const AxisDivision<T> job = given;
  for (int64_t row = 0; row < job.rows; ++row) {
    const Vec<T> for_row = all(job.divisors[job.by_row ? row : 0]);
    each_vector<T>(job.columns, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
      const Vec<T> divisors = job.by_row ? for_row : read<T>(job.divisors + at, lanes);
      write(job.y.data + row * job.y.stride + at,
            read<T>(job.x.data + row * job.x.stride + at, lanes) / divisors, lanes);
    });
  }
}

MARQUET_INLINE float root_of(float x) { return __builtin_sqrtf(x); }
MARQUET_INLINE double root_of(double x) { return __builtin_sqrt(x); }

// Each pass is made for a few rows before the next, so that the wait for one row's total overlaps with
// others.
template <class T>
void normalize_rows(const RowNormalizationOf<T>& given) {
  using V = Vec<T>;
  constexpr int64_t kGroup = 4;
  const RowNormalizationOf<T> job = given;
  const Rows<const T> values =
      job.addend.data == nullptr ? job.x : Rows<const T>{job.sum.data, job.sum.stride};
  for (int64_t first = 0; first < job.rows; first += kGroup) {
    const int64_t end = at_most(first + kGroup, job.rows);
    T means[kGroup] = {};
    T variances[kGroup];
    T deviations[kGroup];
    T factors[kGroup];
    for (int64_t row = first; row < end; ++row) {
      const T* x = job.x.data + row * job.x.stride;
      V total{};
      if (job.addend.data != nullptr) {
        const T* addend = job.addend.data + row * job.addend.stride;
        T* sum = job.sum.data + row * job.sum.stride;
        total = fold_vectors<Sum<T>>(job.columns, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
          const V value = read<T>(x + at, lanes) + read<T>(addend + at, lanes);
          write(sum + at, value, lanes);
          return value;
        });
      } else if (job.centres) {
        total = fold_row<Sum<T>>(x, job.columns);
      }
      if (job.centres) means[row - first] = join_lanes<Sum<T>>(total) / job.columns;
    }
    for (int64_t row = first; row < end; ++row) {
      const V squares =
          fold_row<SumOfSquares<T>>(values.data + row * values.stride, job.columns, means[row - first]);
      variances[row - first] = join_lanes<Sum<T>>(squares) / job.columns + job.epsilon;
      deviations[row - first] = root_of(variances[row - first]);
      factors[row - first] = 1 / deviations[row - first];
    }
    for (int64_t row = first; row < end; ++row) {
      if (job.means.data != nullptr)
        job.means.data[row * job.means.stride] = static_cast<float>(means[row - first]);
      if (const Rows<float> inverses = job.inverse_deviations; inverses.data != nullptr)
        inverses.data[row * inverses.stride] = static_cast<float>(factors[row - first]);
      const T* x = values.data + row * values.stride;
      T* y = job.y.data + row * job.y.stride;
      const V mean = all(means[row - first]);
      const auto finish = [&](auto standardize, bool scales, bool shifts) MARQUET_INLINE_LAMBDA {
        each_vector<T>(job.columns, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
          V value = standardize(read<T>(x + at, lanes) - mean);
          if (scales) value *= read<T>(job.scale + at, lanes);
          if (shifts) value += read<T>(job.bias + at, lanes);
          write(y + at, value, lanes);
        });
      };
      if constexpr (__is_same(T, float)) {
        if (const T deviation = deviations[row - first]; is_exact_root(deviation, variances[row - first])) {
          finish([=](V centred) MARQUET_INLINE_LAMBDA { return centred / deviation; }, job.scale != nullptr,
                 job.bias != nullptr);
          continue;
        }
      }
      const auto multiply = [factor = factors[row - first]](V centred)
                                MARQUET_INLINE_LAMBDA { return centred * factor; };
      // The common forms get loops that test nothing.
      if (job.scale == nullptr) {
        finish(multiply, false, job.bias != nullptr);
      } else {
        job.bias == nullptr ? finish(multiply, true, false) : finish(multiply, true, true);
      }
    }
  }
}

template <class T>
constexpr NormalizationKernels<T> kNormalizations{softmax_rows<T>, softmax_columns<T>, normalize_rows<T>,
                                                  divide<T>};

// All peaks come first, so that no row's terms wait for one.
void unnormalized_softmax(const UnnormalizedSoftmax& given) {
  const UnnormalizedSoftmax job = given;
  for (int64_t row = 0; row < job.rows; ++row) {
    float* scores = job.scores.data + row * job.scores.stride + job.firsts[row];
    const float* mask =
        job.mask.data == nullptr ? nullptr : job.mask.data + row * job.mask.stride + job.firsts[row];
    const int64_t count = job.ends[row] - job.firsts[row];
    const float peak =
        reduce_max(fold_vectors<Peak<float>>(count, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
          F32 score = read<float>(scores + at, lanes) * job.scale;
          if (mask != nullptr) score += read<float>(mask + at, lanes);
          write(scores + at, score, lanes);
          return score;
        }));
    if (peak > job.peaks[row]) job.peaks[row] = peak;
  }
  for (int64_t row = 0; row < job.rows; ++row) {
    float* scores = job.scores.data + row * job.scores.stride + job.firsts[row];
    const float peak = job.peaks[row] == -kInfinity ? 0 : job.peaks[row];
    job.sums[row] = reduce_add(sum_decays<false>(scores, job.ends[row] - job.firsts[row], peak, scores));
  }
}

void normalize_locally(const LocalNormalization& given) {
  const LocalNormalization job = given;
  const int64_t before = (job.size - 1) / 2;
  for_each_vector(job.columns + job.size, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    store(job.squares + at, F32{}, lanes);
  });
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* x = job.x.data + row * job.x.stride;
    for_each_vector(job.columns, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
      store(job.squares + before + at, load(x + at, lanes) * load(x + at, lanes), lanes);
    });
    for_each_vector(job.columns, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
      F32 sum{};
      for (int64_t tap = 0; tap < job.size; ++tap) sum += load(job.squares + at + tap, lanes);
      const F32 base = fma(sum, splat(job.alpha), splat(job.bias));
      const F32 divisor = job.beta == 0.75F  ? sqrt(base) * sqrt(sqrt(base))
                          : job.beta == 0.5F ? sqrt(base)
                          : job.beta == 1    ? base
                                             : exp(log(base) * job.beta);
      store(job.y.data + row * job.y.stride + at, load(x + at, lanes) / divisor, lanes);
    });
  }
}

}  // namespace
}  // namespace axis

MARQUET_KERNEL_TABLE(ReductionKernels) = {axis::kNormalizations<float>,
                                          axis::kNormalizations<double>,
                                          kIsa,
                                          kLanes,
                                          axis::fold_rows,
                                          axis::fold_columns,
                                          axis::normalize_locally,
                                          axis::unnormalized_softmax};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
