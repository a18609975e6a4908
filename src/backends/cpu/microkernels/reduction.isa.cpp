#include "backends/cpu/microkernels/reduction.hpp"

#include "backends/cpu/microkernels/simd_functions.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

// Independent accumulators, which hide the latency of each.
constexpr int kChains = 4;
// Sums start afresh after this many terms in a lane, which bounds the rounding error of long ones.
constexpr int64_t kRun = 128;

template <Fold kFold>
struct Folder {
  static MARQUET_INLINE F32 identity() {
    return splat(kFold == Fold::kProduct ? 1
                 : kFold == Fold::kMax   ? -kInfinity
                 : kFold == Fold::kMin   ? kInfinity
                                         : 0);
  }
  static MARQUET_INLINE F32 term(F32 x, [[maybe_unused]] F32 centre) {
    if constexpr (kFold == Fold::kSumOfSquares) return (x - centre) * (x - centre);
    return kFold == Fold::kSumOfMagnitudes ? abs(x) : x;
  }
  static MARQUET_INLINE F32 join(F32 total, F32 term) {
    if constexpr (kFold == Fold::kMax) return max_or_nan(term, total);
    if constexpr (kFold == Fold::kMin) return min_or_nan(term, total);
    return kFold == Fold::kProduct ? total * term : total + term;
  }
};

template <class Body>
MARQUET_INLINE void with_folder(Fold fold, Body body) {
  with_constant<static_cast<int>(Fold::kMin) + 1>(static_cast<int>(fold) + 1, [&](auto number) {
    body(Folder<static_cast<Fold>(decltype(number)::value - 1)>{});
  });
}

// Joins `term(offset, lanes)` over all the vectors of a row.
template <class Folder, class Term>
MARQUET_INLINE float fold_vectors(int64_t count, Term term) {
  constexpr int64_t kStep = kChains * kLanes;
  F32 total = Folder::identity();
  int64_t at = 0;
  while (at + kStep <= count) {
    F32 chains[kChains];
    unrolled<kChains>([&](int i) MARQUET_INLINE_LAMBDA { chains[i] = Folder::identity(); });
    for (const int64_t end = count - at > kRun * kStep ? at + kRun * kStep : count; at + kStep <= end;
         at += kStep) {
      unrolled<kChains>([&](int i) MARQUET_INLINE_LAMBDA {
        chains[i] = Folder::join(chains[i], term(at + i * kLanes, Whole{}));
      });
    }
    total = Folder::join(
        total, Folder::join(Folder::join(chains[0], chains[1]), Folder::join(chains[2], chains[3])));
  }
  for (; at + kLanes <= count; at += kLanes) total = Folder::join(total, term(at, Whole{}));
  if (at < count) {
    const F32 last = term(at, Tail(count - at));
    total =
        Folder::join(total, lane_numbers() < static_cast<int32_t>(count - at) ? last : Folder::identity());
  }
  return reduce(total, [](F32 a, F32 b) MARQUET_INLINE_LAMBDA { return Folder::join(a, b); });
}

template <class Folder>
MARQUET_INLINE float fold_row(const float* x, int64_t count, float centre = 0) {
  return fold_vectors<Folder>(count, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    return Folder::term(load(x + at, lanes), splat(centre));
  });
}

using Sum = Folder<Fold::kSum>;
// May drop a NaN, which a softmax meets again in the sum.
struct Peak {
  static MARQUET_INLINE F32 identity() { return splat(-kInfinity); }
  static MARQUET_INLINE F32 term(F32 x, F32) { return x; }
  static MARQUET_INLINE F32 join(F32 total, F32 term) { return max(term, total); }
};

void fold_rows(const Folding& job) {
  with_folder(job.fold, [&]<class Folder>(Folder) {
    for (int64_t row = 0; row < job.rows; ++row) {
      float& result = job.results[row];
      const float centre = job.centres == nullptr ? 0 : job.centres[row];
      const float total = fold_row<Folder>(job.x.data + row * job.x.stride, job.columns, centre);
      result = (job.continues ? Folder::join(splat(result), splat(total))[0] : total) / job.divisor;
    }
  });
}

// Folds rows [first, end) of kVectors vectors' columns into the results.
template <class Folder, int kVectors, class Lanes>
MARQUET_INLINE void fold_band(const Folding& job, int64_t first, int64_t end, int64_t column, Lanes lanes) {
  F32 totals[kVectors];
  F32 centres[kVectors];
  unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
    totals[v] = Folder::identity();
    centres[v] = job.centres == nullptr ? F32{} : load(job.centres + column + v * kLanes, lanes);
  });
  const int64_t stride = job.x.stride;
  const float* x = job.x.data + first * stride + column;
  for (int64_t row = first; row < end; ++row, x += stride) {
    unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      totals[v] = Folder::join(totals[v], Folder::term(load(x + v * kLanes, lanes), centres[v]));
    });
  }
  const bool divides = end == job.rows && job.divisor != 1;
  unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
    float* results = job.results + column + v * kLanes;
    if (job.continues || first > 0) totals[v] = Folder::join(load(results, lanes), totals[v]);
    store(results, divides ? totals[v] / job.divisor : totals[v], lanes);
  });
}

void fold_columns(const Folding& job) {
  // Few rows at a time, so that memory is read nearly in order.
  const int64_t run = job.columns > 64 ? 16 : 64;
  with_folder(job.fold, [&]<class Folder>(Folder) {
    for (int64_t first = 0; first < job.rows; first += run) {
      const int64_t end = first + run < job.rows ? first + run : job.rows;
      int64_t column = 0;
      for (; column + kChains * kLanes <= job.columns; column += kChains * kLanes) {
        fold_band<Folder, kChains>(job, first, end, column, Whole{});
      }
      for_each_vector(job.columns - column, [&](int64_t offset, auto lanes) MARQUET_INLINE_LAMBDA {
        fold_band<Folder, 1>(job, first, end, column + offset, lanes);
      });
    }
  });
}

// Numbers whose order is that of the search, with the two zeros equal.
MARQUET_INLINE I32 ranks_of(F32 x, bool smallest) {
  const I32 bits = as_int(is_nan(x) ? splat(__builtin_nanf("")) : x);
  const I32 negative = (bits >> 31) ^ (smallest ? -1 : 0);
  return ((bits & INT32_MAX) ^ negative) - negative;
}

// The best so far in each lane.
struct Leaders {
  MARQUET_INLINE void offer(I32 challengers, I32 places, bool last) {
    const I32 wins = challengers + (last ? 0 : -1) >= ranks;
    ranks = wins ? challengers : ranks;
    indices = wins ? places : indices;
  }

  I32 ranks = I32{} + INT32_MIN;
  I32 indices{};
};

void search_rows(const Search& given) {
  const Search job = given;
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* x = job.x.data + row * job.x.stride;
    Leaders leaders;
    for_each_vector(job.columns, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
      const I32 places = lane_numbers() + static_cast<int32_t>(at);
      const I32 ranks = ranks_of(load(x + at, lanes), job.smallest);
      leaders.offer(places < static_cast<int32_t>(job.columns) ? ranks : I32{} + (INT32_MIN + 1), places,
                    job.last);
    });
    int best = 0;
    for (int i = 1; i < kLanes; ++i) {
      const bool nearer = (leaders.indices[i] > leaders.indices[best]) == job.last;
      if (leaders.ranks[i] > leaders.ranks[best] || (leaders.ranks[i] == leaders.ranks[best] && nearer))
        best = i;
    }
    job.results[row] = leaders.indices[best];
  }
}

void search_columns(const Search& given) {
  const Search job = given;
  for_each_vector(job.columns, [&](int64_t column, auto lanes) MARQUET_INLINE_LAMBDA {
    Leaders leaders;
    for (int32_t row = 0; row < job.rows; ++row) {
      const F32 x = load(job.x.data + row * job.x.stride + column, lanes);
      leaders.offer(ranks_of(x, job.smallest), I32{} + row, job.last);
    }
    for (int i = 0; i < kLanes && column + i < job.columns; ++i) {
      job.results[column + i] = leaders.indices[i];
    }
  });
}

// A softmax's sum has the peak's 1, beside which small terms would vanish, and its logarithm needs them. So
// each lane holds its largest term back. Returns the one to add now.
MARQUET_INLINE F32 hold_largest(F32& largest, F32 term) {
  const F32 smaller = min(largest, term);
  largest = max(largest, term);
  return smaller;
}

// The sum of e^(x - peak), whose terms are stored in `y`. For a logarithm: that sum less 1, and none are
// stored.
template <bool kLogarithm>
__attribute__((noinline)) float sum_decays(const float* x, int64_t count, float peak, float* y) {
  constexpr int64_t kStep = kSeveral * kLanes;
  F32 largest{};
  const auto take = [&](F32 term, int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    if constexpr (kLogarithm) return hold_largest(largest, term);
    store(y + at, term, lanes);
    return term;
  };
  F32 total{};
  int64_t at = 0;
  while (at + kStep <= count) {
    F32 part{};
    for (const int64_t end = count - at > kRun * kStep ? at + kRun * kStep : count; at + kStep <= end;
         at += kStep) {
      Several terms = decay(minus(load_several(x + at), peak));
      const auto term = [&](int i)
                            MARQUET_INLINE_LAMBDA { return take(terms.parts[i], at + i * kLanes, Whole{}); };
      part += (term(0) + term(1)) + (term(2) + term(3));
    }
    total += part;
  }
  for (; at + kLanes <= count; at += kLanes) total += take(decay(load(x + at) - peak), at, Whole{});
  if (at < count)
    total += take(decay(load_or(x + at, count - at, splat(-kInfinity)) - peak), at, Tail(count - at));
  if constexpr (!kLogarithm) return reduce_add(total);
  const F32 ones = largest == 1.0F ? largest : F32{};
  return reduce_add(total + (largest - ones)) + (reduce_add(ones) - 1);
}

// Short rows go in groups, which share one logarithm or division.
template <bool kLogarithm>
void softmax_groups(const Softmax& given) {
  constexpr int64_t kShortRow = 256;
  const Softmax job = given;
  const int64_t group = job.columns <= kShortRow ? kLanes : 1;
  for (int64_t first = 0; first < job.rows; first += group) {
    const int64_t rows = job.rows - first < group ? job.rows - first : group;
    const auto x = [&](int64_t row)
                       MARQUET_INLINE_LAMBDA { return job.x.data + (first + row) * job.x.stride; };
    const auto y = [&](int64_t row)
                       MARQUET_INLINE_LAMBDA { return job.y.data + (first + row) * job.y.stride; };
    float peaks[kLanes];
    F32 sums = splat(1);
    for (int64_t row = 0; row < rows; ++row) peaks[row] = fold_row<Peak>(x(row), job.columns);
    for (int64_t row = 0; row < rows; ++row)
      sums[row] = sum_decays<kLogarithm>(x(row), job.columns, peaks[row], y(row));
    const F32 lasts = kLogarithm ? log1p(sums) : 1.0F / sums;
    for (int64_t row = 0; row < rows; ++row) {
      const float* from = kLogarithm ? x(row) : y(row);
      float* to = y(row);
      const F32 peak = splat(peaks[row]);
      const F32 last = splat(lasts[row]);
      for_each_vector(job.columns, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
        const F32 value = load(from + at, lanes);
        store(to + at, kLogarithm ? (value - peak) - last : value * last, lanes);
      });
    }
  }
}

void softmax_rows(const Softmax& job) {
  job.logarithm ? softmax_groups<true>(job) : softmax_groups<false>(job);
}

void softmax_columns(const Softmax& given) {
  const Softmax job = given;
  for_each_vector(job.columns, [&](int64_t column, auto lanes) MARQUET_INLINE_LAMBDA {
    const auto x = [&](int64_t row) MARQUET_INLINE_LAMBDA {
      return load(job.x.data + row * job.x.stride + column, lanes);
    };
    const auto y = [&](int64_t row)
                       MARQUET_INLINE_LAMBDA { return job.y.data + row * job.y.stride + column; };
    F32 peak = Peak::identity();
    for (int64_t row = 0; row < job.rows; ++row) peak = Peak::join(peak, x(row));
    F32 sum{};
    F32 largest{};
    for (int64_t first = 0; first < job.rows; first += kRun) {
      F32 part{};
      for (int64_t row = first; row < first + kRun && row < job.rows; ++row) {
        const F32 shifted = x(row) - peak;
        const F32 term = decay(shifted);
        store(y(row), job.logarithm ? shifted : term, lanes);
        part += job.logarithm ? hold_largest(largest, term) : term;
      }
      sum += part;
    }
    const F32 last = job.logarithm ? log1p(sum + (largest - 1.0F)) : 1.0F / sum;
    for (int64_t row = 0; row < job.rows; ++row) {
      const F32 stored = load(y(row), lanes);
      store(y(row), job.logarithm ? stored - last : stored * last, lanes);
    }
  });
}

// Each pass is made for a few rows before the next, so that the wait for one row's total overlaps with
// others.
void normalize_rows(const RowNormalization& given) {
  constexpr int64_t kGroup = 4;
  const RowNormalization job = given;
  const Rows<const float> values =
      job.addend.data == nullptr ? job.x : Rows<const float>{job.sum.data, job.sum.stride};
  for (int64_t first = 0; first < job.rows; first += kGroup) {
    const int64_t end = first + kGroup < job.rows ? first + kGroup : job.rows;
    float means[kGroup] = {};
    float variances[kGroup];
    float deviations[kGroup];
    float factors[kGroup];
    for (int64_t row = first; row < end; ++row) {
      const float* x = job.x.data + row * job.x.stride;
      float total = 0;
      if (job.addend.data != nullptr) {
        const float* addend = job.addend.data + row * job.addend.stride;
        float* sum = job.sum.data + row * job.sum.stride;
        total = fold_vectors<Sum>(job.columns, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
          const F32 value = load(x + at, lanes) + load(addend + at, lanes);
          store(sum + at, value, lanes);
          return value;
        });
      } else if (job.centres) {
        total = fold_row<Sum>(x, job.columns);
      }
      if (job.centres) means[row - first] = total / job.columns;
    }
    for (int64_t row = first; row < end; ++row) {
      const float squares = fold_row<Folder<Fold::kSumOfSquares>>(values.data + row * values.stride,
                                                                  job.columns, means[row - first]);
      variances[row - first] = squares / job.columns + job.epsilon;
      deviations[row - first] = __builtin_sqrtf(variances[row - first]);
      factors[row - first] = 1 / deviations[row - first];
    }
    for (int64_t row = first; row < end; ++row) {
      const float* x = values.data + row * values.stride;
      float* y = job.y.data + row * job.y.stride;
      const F32 mean = splat(means[row - first]);
      const auto finish = [&](auto standardize) MARQUET_INLINE_LAMBDA {
        for_each_vector(job.columns, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
          F32 value = standardize(load(x + at, lanes) - mean);
          if (job.scale != nullptr) value *= load(job.scale + at, lanes);
          if (job.bias != nullptr) value += load(job.bias + at, lanes);
          store(y + at, value, lanes);
        });
      };
      if (const float deviation = deviations[row - first]; is_exact_root(deviation, variances[row - first])) {
        finish([=](F32 centred) MARQUET_INLINE_LAMBDA { return centred / deviation; });
      } else {
        finish([factor = factors[row - first]](F32 centred)
                   MARQUET_INLINE_LAMBDA { return centred * factor; });
      }
    }
  }
}

// All peaks come first, so that no row's terms wait for one.
void unnormalized_softmax(const UnnormalizedSoftmax& given) {
  const UnnormalizedSoftmax job = given;
  for (int64_t row = 0; row < job.rows; ++row) {
    float* scores = job.scores.data + row * job.scores.stride + job.firsts[row];
    const float* mask =
        job.mask.data == nullptr ? nullptr : job.mask.data + row * job.mask.stride + job.firsts[row];
    const int64_t count = job.ends[row] - job.firsts[row];
    const float peak = fold_vectors<Peak>(count, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
      F32 score = load(scores + at, lanes) * job.scale;
      if (mask != nullptr) score += load(mask + at, lanes);
      store(scores + at, score, lanes);
      return score;
    });
    if (peak > job.peaks[row]) job.peaks[row] = peak;
  }
  for (int64_t row = 0; row < job.rows; ++row) {
    float* scores = job.scores.data + row * job.scores.stride + job.firsts[row];
    const float peak = job.peaks[row] == -kInfinity ? 0 : job.peaks[row];
    job.sums[row] = sum_decays<false>(scores, job.ends[row] - job.firsts[row], peak, scores);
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

MARQUET_KERNEL_TABLE(ReductionKernels) = {
    kIsa,         kLanes,          fold_rows,      fold_columns,      search_rows,         search_columns,
    softmax_rows, softmax_columns, normalize_rows, normalize_locally, unnormalized_softmax};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
