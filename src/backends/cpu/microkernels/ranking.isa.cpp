#include "backends/cpu/microkernels/ranking.hpp"

#include "backends/cpu/microkernels/axis_folds.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace axis {
namespace {

// Of vectors or numbers.
template <bool kSmallest>
MARQUET_INLINE auto beats(auto challenger, auto holder) {
  if constexpr (kSmallest) {
    return is_number(challenger) & ((challenger >= holder) == 0);
  } else {
    return is_number(holder) & ((challenger <= holder) == 0);
  }
}

// A bit for each of up to 64 elements, from `test(offset, lanes)` for each vector.
template <class T>
MARQUET_INLINE uint64_t bits_of(int64_t count, auto test) {
  uint64_t bits = 0;
  each_vector<T>(
      count, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA { bits |= lane_bits(test(at, lanes)) << at; });
  return bits & UINT64_MAX >> (64 - count);
}

// The first or last place of a value, or -1. Meanwhile it fetches what lies `ahead`.
template <class T>
MARQUET_INLINE int64_t find(const T* x, int64_t count, T value, bool last, int64_t ahead) {
  if (!is_number(value)) {
    for (int64_t done = 0; done < count; ++done) {
      if (const int64_t at = last ? count - 1 - done : done; !is_number(x[at])) return at;
    }
  }
  for (int64_t done = 0; done < count; done += 64) {
    const int64_t run = at_most(count - done, 64);
    const int64_t first = last ? count - done - run : done;
    const uint64_t bits = bits_of<T>(run, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
      prefetch_ahead(x + first + at, ahead);
      return read<T>(x + first + at, lanes) == value;
    });
    if (bits != 0) return first + (last ? 63 - __builtin_clzll(bits) : __builtin_ctzll(bits));
  }
  return -1;
}

// Finds each row's extreme and the block that holds it, and then looks for it from there.
template <class T, class Folder, bool kSmallest>
__attribute__((noinline)) void search_rows_as(const Search& given) {
  constexpr int64_t kBlock = 2048;
  const Search job = given;
  const int64_t blocks = (job.columns + kBlock - 1) / kBlock;
  const int64_t group = blocks == 1 ? kWidth<T> : 1;
  for (int64_t first = 0; first < job.rows; first += group) {
    const int64_t rows = at_most(job.rows - first, group);
    const T* x = static_cast<const T*>(job.x.data) + first * job.x.stride;
    Vec<T> best{};
    int64_t start = 0;
    for (int64_t at = 0; at < job.columns; at += kBlock) {
      const Vec<T> extremes =
          fold_group<Folder, T>({x + at, job.x.stride}, rows, at_most(job.columns - at, kBlock));
      if (at == 0 ||
          (job.last ? !beats<kSmallest>(best[0], extremes[0]) : beats<kSmallest>(extremes[0], best[0]))) {
        best = extremes;
        start = at;
      }
    }
    // A block of NaNs has the least of infinity, which may then be in any other block, or in none.
    const int64_t begin = job.last ? 0 : start;
    const int64_t end = job.last ? at_most(start + kBlock, job.columns) : job.columns;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t place =
          find<T>(x + row * job.x.stride + begin, end - begin, best[row], job.last, group * job.x.stride);
      job.results[first + row] = place >= 0 ? begin + place : job.last ? job.columns - 1 : 0;
    }
  }
}

void search_rows(const Search& job) {
  with_element(job.element, [&]<class T>(T) {
    job.smallest ? search_rows_as<T, Trough<T>, true>(job) : search_rows_as<T, Maximum<T>, false>(job);
  });
}

// Takes a strip of columns a few rows at a time, from the end whose row wins a tie. Rows are counted in lanes
// as wide as the elements, so a stretch ends before that count would overflow.
template <class T, bool kSmallest>
__attribute__((noinline)) void search_columns_as(const Search& given) {
  using Count = SignedLike<T>;
  constexpr int64_t kStrip = 2048 / sizeof(T);
  constexpr int64_t kStretch = sizeof(T) == 1 ? 128 : 1 << 30;
  const Search job = given;
  const int64_t step = job.last ? -job.x.stride : job.x.stride;
  const int64_t origin = job.last ? job.rows - 1 : 0;
  for (int64_t left = 0; left < job.columns; left += kStrip) {
    const int64_t width = at_most(job.columns - left, kStrip);
    const int64_t run = width > 2 * kWidth<T> ? 8 : 64;
    const T* x = static_cast<const T*>(job.x.data) + origin * job.x.stride + left;
    T bests[kStrip];
    Count winners[kStrip];
    each_vector<T>(width, [&](int64_t at, auto lanes)
                              MARQUET_INLINE_LAMBDA { write(bests + at, read<T>(x + at, lanes)); });
    for (int64_t start = 0; start < job.rows; start += kStretch) {
      const int64_t end = at_most(start + kStretch, job.rows);
      for (int64_t at = 0; at < width; at += kWidth<T>) write(winners + at, all<Count>(start == 0 ? 0 : -1));
      for (int64_t first = start; first < end; first += run) {
        const int64_t stop = at_most(first + run, end);
        each_vector<T>(width, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
          Vec<T> best = read<T>(bests + at);
          Mask<T> winner = read<Count>(winners + at);
          for (int64_t row = first; row < stop; ++row) {
            const Vec<T> value = read<T>(x + row * step + at, lanes);
            const Mask<T> wins = beats<kSmallest>(value, best);
            best = wins ? value : best;
            winner = wins ? all(static_cast<Count>(row - start)) : winner;
          }
          write(bests + at, best);
          write(winners + at, winner);
        });
      }
      for (int64_t i = 0; i < width; ++i) {
        if (winners[i] >= 0)
          job.results[left + i] = job.last ? origin - start - winners[i] : start + winners[i];
      }
    }
  }
}

void search_columns(const Search& job) {
  with_element(job.element, [&]<class T>(T) {
    job.smallest ? search_columns_as<T, true>(job) : search_columns_as<T, false>(job);
  });
}

// Integers in the order of the elements, before they are exclusive-ored with `flip`.
template <class Key, class T>
MARQUET_INLINE Vec<Key> read_keys(const T* x, auto lanes, Key flip) {
  if constexpr (kIsReal<T>) {
    const Vec<T> value = read<T>(x, lanes);
    const Vec<Key> size = __builtin_bit_cast(Vec<Key>, value) & highest<Key>();
    const Vec<Key> negative = value < T{0};
    return (((size ^ negative) - negative) | (~is_number(value) & highest<Key>())) ^ flip;
  } else {
    return read<Key>(x, lanes) ^ flip;
  }
}

// A bound that at least `wanted` of the keys don't pass, and that at most wanted * 9 / 8 are below.
template <class Key>
__attribute__((noinline)) Key bound_of(const Key* keys, int64_t count, int64_t wanted) {
  Vec<Key> least = all(highest<Key>());
  if (count <= RankingKernels::kFew) {
    for (int64_t at = 0; at < count; at += kWidth<Key>) {
      const Vec<Key> own = read<Key>(keys + at);
      Vec<Key> above{};
      for (int64_t i = 0; i < count; i += 4)
        unrolled<4>([&](int j) MARQUET_INLINE_LAMBDA { above -= keys[i + j] > own; });
      least = above > static_cast<Key>(count - wanted) ? least : smaller(least, own);
    }
    return join_lanes<Trough<Key>>(least);
  }
  Key low = join_lanes<Trough<Key>>(fold_row<Trough<Key>>(keys, count));
  Key high = join_lanes<Peak<Key>>(fold_row<Peak<Key>>(keys, count));
  while (low < high) {
    const Key middle = (low >> 1) + (high >> 1) + (low & high & 1);
    Vec<Key> above{};
    for (int64_t at = 0; at < count; at += kWidth<Key>) above -= read<Key>(keys + at) > middle;
    const int64_t within = count - join_lanes<Sum<Key>>(above);
    if (within >= wanted && within <= wanted + wanted / 8) return middle;
    if (within < wanted) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return high;
}

template <class Key, class T>
__attribute__((noinline)) int64_t shortlist_as(const Shortlist& given) {
  const Shortlist job = given;
  const auto* x = static_cast<const T*>(job.x);
  const Key flip = job.smallest ? 0 : -1;
  Key bound = highest<Key>();
  if (job.groups != 0) {
    auto* bests = static_cast<Key*>(job.room);
    const int64_t dealt = job.count - job.count % kWidth<Key>;
    constexpr int64_t kRounds = 8;
    for (int64_t first = 0; first < dealt; first += kRounds * job.groups) {
      const int64_t end = at_most(first + kRounds * job.groups, dealt);
      for (int64_t group = 0; group < job.groups; group += kWidth<Key>) {
        Vec<Key> best = first == 0 ? all(highest<Key>()) : read<Key>(bests + group);
        for (int64_t at = first + group; at < end; at += job.groups)
          best = smaller(best, read_keys(x + at, Whole{}, flip));
        write(bests + group, best);
      }
    }
    bound = bound_of(bests, job.groups, job.wanted);
  }
  // Of those that tie with the bound, only the first can be among the best.
  int64_t ties_left = job.wanted;
  int64_t listed = 0;
  // The next row usually follows, and a short one fits the first cache beside this.
  const int64_t ahead = job.count * sizeof(T) <= 8192 ? job.count : 512;
  for (int64_t first = 0; first < job.count; first += 64) {
    Key keys[64];
    const Key limit = ties_left <= 0 && bound != lowest<Key>() ? bound - 1 : bound;
    const int64_t run = at_most(job.count - first, 64);
    const uint64_t worse = bits_of<Key>(run, [&](int64_t at, auto lanes) MARQUET_INLINE_LAMBDA {
      const Vec<Key> some = read_keys(x + first + at, lanes, flip);
      prefetch_ahead(x + first + at, ahead);
      write(keys + at, some);
      return some > limit;
    });
    for (uint64_t bits = ~worse & UINT64_MAX >> (64 - run); bits != 0; bits &= bits - 1) {
      const int place = __builtin_ctzll(bits);
      const bool ties = keys[place] == bound;
      if (ties & (ties_left <= 0)) continue;
      ties_left -= ties ? 1 : 0;
      job.items[listed++] = {keys[place], first + place};
    }
  }
  return listed;
}

int64_t shortlist(const Shortlist& job) {
  return with_element(job.element, [&]<class T>(T) {
    if constexpr (sizeof(T) == 8) {
      return shortlist_as<int64_t, T>(job);
    } else {
      return shortlist_as<int32_t, T>(job);
    }
  });
}

// Counts, for each item, those that come before it. That takes no branch on the keys.
template <class Key>
MARQUET_INLINE void sort_few_as(const KeyedPlace* items, int64_t count, KeyedPlace* sorted) {
  if (count <= 4) {
    for (int64_t i = 0; i < count; ++i) {
      int64_t rank = 0;
      for (int64_t j = 0; j < count; ++j)
        rank += (items[j].key < items[i].key) | ((items[j].key == items[i].key) & (j < i));
      sorted[rank] = items[i];
    }
    return;
  }
  for (int64_t first = 0; first < count; first += kWidth<Key>) {
    const int64_t own_count = at_most(count - first, kWidth<Key>);
    const Vec<Key> places = numbered<Key>() + static_cast<Key>(first);
    Vec<Key> own{};
    for (int64_t i = first; i < first + own_count; ++i)
      own = places == static_cast<Key>(i) ? all(static_cast<Key>(items[i].key)) : own;
    Vec<Key> ranks{};
    for (int64_t i = 0; i < count; ++i) {
      const Vec<Key> other = all(static_cast<Key>(items[i].key));
      ranks -= (own > other) | ((own == other) & (places > static_cast<Key>(i)));
    }
    for (int64_t i = 0; i < own_count; ++i) sorted[ranks[i]] = items[first + i];
  }
}

void sort_few(AxisElement element, const KeyedPlace* items, int64_t count, KeyedPlace* sorted) {
  const bool wide = element == AxisElement::kFloat64 || element == AxisElement::kInt64;
  wide ? sort_few_as<int64_t>(items, count, sorted) : sort_few_as<int32_t>(items, count, sorted);
}

}  // namespace
}  // namespace axis

MARQUET_KERNEL_TABLE(RankingKernels) = {kIsa, axis::search_rows, axis::search_columns, axis::shortlist,
                                        axis::sort_few};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
