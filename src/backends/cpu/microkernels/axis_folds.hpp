#pragma once

// Folds of rows, for any element type. A Folder has a Number, an identity(), a term(x, centre) and a join().
// Its Joiner is the simplest Folder with that join.

#include "backends/cpu/microkernels/axis_vectors.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE::axis {

// Independent accumulators, which hide the latency of each.
inline constexpr int kChains = 4;
// Sums start afresh after this many terms in a lane, which bounds the rounding error of long ones.
inline constexpr int64_t kRun = 128;

// Integers are summed and multiplied unsigned, where overflow is defined.
template <class T>
struct Sum {
  using Number = T;
  using Joiner = Sum;
  static constexpr bool kCentres = false;
  static MARQUET_INLINE Vec<T> identity() { return Vec<T>{}; }
  static MARQUET_INLINE Vec<T> term(Vec<T> x, Vec<T>) { return x; }
  static MARQUET_INLINE Vec<T> join(Vec<T> total, Vec<T> term) { return total + term; }
};
template <class T>
struct SumOfSquares : Sum<T> {
  static constexpr bool kCentres = kIsReal<T>;
  static MARQUET_INLINE Vec<T> term(Vec<T> x, Vec<T> centre) { return (x - centre) * (x - centre); }
};
template <class T>
struct SumOfMagnitudes : Sum<T> {
  static MARQUET_INLINE Vec<T> term(Vec<T> x, Vec<T>) {
    const auto bits = __builtin_bit_cast(Mask<T>, x);
    if constexpr (kIsReal<T>) return __builtin_bit_cast(Vec<T>, bits & highest<SignedLike<T>>());
    return bits < 0 ? -x : x;
  }
};
template <class T>
struct SumOfDecays : Sum<T> {
  static constexpr bool kCentres = true;
  static MARQUET_INLINE Vec<T> term(Vec<T> x, Vec<T> centre) { return decayed(x - centre); }
};
template <class T>
struct Product : Sum<T> {
  using Joiner = Product;
  static MARQUET_INLINE Vec<T> identity() { return all<T>(1); }
  static MARQUET_INLINE Vec<T> join(Vec<T> total, Vec<T> term) { return total * term; }
};

// May drop a NaN, which a softmax meets again in the sum.
template <class T>
struct Peak : Sum<T> {
  using Joiner = Peak;
  static MARQUET_INLINE Vec<T> identity() { return all(lowest<T>()); }
  static MARQUET_INLINE Vec<T> join(Vec<T> total, Vec<T> term) { return larger(term, total); }
};
// Never gives NaN.
template <class T>
struct Trough : Sum<T> {
  using Joiner = Trough;
  static MARQUET_INLINE Vec<T> identity() { return all(highest<T>()); }
  static MARQUET_INLINE Vec<T> join(Vec<T> total, Vec<T> term) { return term < total ? term : total; }
};
// These give NaN if they meet one.
template <class T>
struct Maximum : Peak<T> {
  using Joiner = Maximum;
  static MARQUET_INLINE Vec<T> join(Vec<T> total, Vec<T> term) {
    return keeping_nan<T>(larger(term, total), term);
  }
};
template <class T>
struct Minimum : Trough<T> {
  using Joiner = Minimum;
  static MARQUET_INLINE Vec<T> join(Vec<T> total, Vec<T> term) {
    return keeping_nan<T>(smaller(term, total), term);
  }
};

// Joins `term(offset, lanes)` over all the vectors of a row, lane by lane.
template <class Folder, class Term>
MARQUET_INLINE auto fold_vectors(int64_t count, Term term) {
  using T = typename Folder::Number;
  constexpr int64_t kStep = kChains * kWidth<T>;
  Vec<T> total = Folder::identity();
  int64_t at = 0;
  while (at + kStep <= count) {
    Vec<T> first = Folder::identity();
    Vec<T> second = first;
    Vec<T> third = first;
    Vec<T> fourth = first;
    for (const int64_t end = at_most(count - kStep + 1, at + kRun * kStep); at < end; at += kStep) {
      first = Folder::join(first, term(at, Whole{}));
      second = Folder::join(second, term(at + kWidth<T>, Whole{}));
      third = Folder::join(third, term(at + 2 * kWidth<T>, Whole{}));
      fourth = Folder::join(fourth, term(at + 3 * kWidth<T>, Whole{}));
    }
    total = Folder::join(total, Folder::join(Folder::join(first, second), Folder::join(third, fourth)));
  }
  each_vector<T>(count - at, [&](int64_t offset, auto lanes) MARQUET_INLINE_LAMBDA {
    total = Folder::join(total, filled<T>(term(at + offset, lanes), lanes, Folder::identity()));
  });
  return total;
}

template <class Folder, class Stored, class T = typename Folder::Number>
MARQUET_INLINE Vec<T> fold_row(const Stored* x, int64_t count, typename Folder::Number centre = 0) {
  return fold_vectors<Folder>(count, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
    return Folder::term(read<T>(x + at, lanes), all(centre));
  });
}

// Joins the lanes that are kDistance apart. Lanes whose number has that bit get those of `b`, and the rest of
// `a`.
template <class Folder, int kDistance, class V, int... kIndex>
MARQUET_INLINE V join_pairs(V a, V b, LaneList<kIndex...>) {
  constexpr int kCount = sizeof...(kIndex);
  if constexpr (sizeof(a[0]) == 1) {
    // Not every set can shuffle bytes, so they trade places inside wider lanes.
    constexpr Mask<int8_t> kOfB{((kIndex & kDistance) != 0 ? -1 : 0)...};
    const V crossed = kOfB != 0 ? a : b;
    const auto pairs = __builtin_bit_cast(Vec<uint16_t, 8>, crossed);
    const auto words = __builtin_bit_cast(Vec<uint32_t, 4>, crossed);
    constexpr int kWords = kDistance / 4;
    const V traded = kDistance == 1 ? __builtin_bit_cast(V, pairs << 8 | pairs >> 8)
                     : kDistance == 2
                         ? __builtin_bit_cast(V, words << 16 | words >> 16)
                         : __builtin_bit_cast(V, __builtin_shufflevector(words, words, kWords, 1 ^ kWords,
                                                                         2 ^ kWords, 3 ^ kWords));
    return Folder::join(kOfB != 0 ? b : a, traded);
  }
  return Folder::join(
      __builtin_shufflevector(a, b, (kIndex + ((kIndex & kDistance) != 0 ? kCount : 0))...),
      __builtin_shufflevector(a, b, ((kIndex ^ kDistance) + ((kIndex & kDistance) != 0 ? kCount : 0))...));
}

// Lane i of the result joins the lanes of the i-th of kCount vectors. That takes one join for each vector.
template <class Folder, int kCount, int kDistance = kWidth<typename Folder::Number> / 2, class V>
MARQUET_INLINE V join_tree(const V* vectors) {
  constexpr auto kAll = list_lanes<kWidth<typename Folder::Number>>();
  if constexpr (kDistance == 0) {
    return vectors[0];
  } else {
    const V low = join_tree<Folder, (kCount > kDistance ? kDistance : 1), kDistance / 2>(vectors);
    if constexpr (kCount == 1) return join_pairs<Folder, kDistance>(low, low, kAll);
    return join_pairs<Folder, kDistance>(
        low, join_tree<Folder, kDistance, kDistance / 2>(vectors + kDistance), kAll);
  }
}

template <class Folder, class V>
MARQUET_INLINE typename Folder::Number join_lanes(V vector) {
  return join_tree<Folder, 1>(&vector)[0];
}

// The same for the first `count` of a vector for each lane. The others are overwritten.
template <class Folder, class V>
__attribute__((noinline)) V join_each(V* vectors, int64_t count) {
  constexpr int kCount = kWidth<typename Folder::Number>;
  if (count == 1) return join_tree<Folder, 1>(vectors);
  for (int64_t i = count; i < kCount; ++i) vectors[i] = vectors[0];
  return join_tree<Folder, kCount>(vectors);
}

// A lane for each of the rows. `centres` has a value for each, or is null.
template <class Folder, class Stored, class T = typename Folder::Number>
MARQUET_INLINE Vec<T> fold_group(Rows<const Stored> x, int64_t rows, int64_t columns,
                                 const T* centres = nullptr) {
  Vec<T> totals[kWidth<T>];
  int64_t row = 0;
  do {
    const T centre = Folder::kCentres && centres != nullptr ? centres[row] : 0;
    totals[row] = fold_row<Folder>(x.data + row * x.stride, columns, centre);
  } while (++row < rows);
  return join_each<typename Folder::Joiner>(totals, rows);
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE::axis
