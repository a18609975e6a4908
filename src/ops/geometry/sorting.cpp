// A radix sort from the most significant digit. Each level takes its digit from the range of its own keys, so
// bits that they share cost nothing, and no level takes fewer than five bits off that range.

#include "ops/geometry/sorting.hpp"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "base/interruption.hpp"

namespace marquet {
namespace {

constexpr int64_t kMostInserted = 24;
constexpr int kMostDigitBits = 11;

struct Digit {
  uint64_t of(const KeyedPlace& item) const { return (static_cast<uint64_t>(item.key) - least) >> shift; }

  uint64_t least;
  int shift;
};

void insertion_sort(std::span<KeyedPlace> items) {
  for (size_t next = 1; next < items.size(); ++next) {
    const KeyedPlace item = items[next];
    size_t at = next;
    for (; at > 0 && items[at - 1].key > item.key; --at) items[at] = items[at - 1];
    items[at] = item;
  }
}

// Returns the size of the largest bucket. Not inlined, so that the recursion doesn't stack the counts.
__attribute__((noinline)) int64_t distribute(std::span<KeyedPlace> items, KeyedPlace* spare, Digit digit,
                                             int64_t buckets, bool interruptible) {
  const auto for_each_item = [&](auto body) {
    constexpr size_t kBatch = 4096;
    for (size_t first = 0; first < items.size(); first += kBatch) {
      const auto batch = items.subspan(first, std::min(kBatch, items.size() - first));
      if (interruptible) count_work(32 * std::ssize(batch));
      for (const KeyedPlace& item : batch) body(item);
    }
  };
  int64_t starts[1 << kMostDigitBits];
  std::fill_n(starts, buckets, 0);
  for_each_item([&](const KeyedPlace& item) { ++starts[digit.of(item)]; });
  int64_t largest = 0;
  for (int64_t bucket = 0, before = 0; bucket < buckets; ++bucket) {
    largest = std::max(largest, starts[bucket]);
    before += std::exchange(starts[bucket], before);
  }
  for_each_item([&](const KeyedPlace& item) { spare[starts[digit.of(item)]++] = item; });
  std::copy_n(spare, items.size(), items.begin());
  return largest;
}

// Leaves each item fewer than kMostInserted places from its own.
void sort_roughly(std::span<KeyedPlace> items, KeyedPlace* spare, bool interruptible) {
  const int64_t count = std::ssize(items);
  if (count <= kMostInserted) return;
  int64_t least = INT64_MAX;
  int64_t greatest = INT64_MIN;
  for (const KeyedPlace& item : items) {
    least = std::min(least, item.key);
    greatest = std::max(greatest, item.key);
  }
  const uint64_t range = static_cast<uint64_t>(greatest) - static_cast<uint64_t>(least);
  if (range == 0) return;
  const int bits = std::min<int>(std::bit_width(items.size()), kMostDigitBits);
  const Digit digit{static_cast<uint64_t>(least), std::max<int>(std::bit_width(range), bits) - bits};
  const int64_t largest =
      distribute(items, spare, digit, static_cast<int64_t>(range >> digit.shift) + 1, interruptible);
  if (digit.shift == 0 || largest <= kMostInserted) return;
  for (int64_t begin = 0; begin + kMostInserted < count;) {
    const uint64_t bucket = digit.of(items[begin]);
    int64_t end = begin + 1;
    if (digit.of(items[begin + kMostInserted]) == bucket) {
      while (end < count && digit.of(items[end]) == bucket) ++end;
      sort_roughly(items.subspan(begin, end - begin), spare, interruptible);
    }
    begin = end;
  }
}

}  // namespace

void sort_by_key(KeyedPlace* items, int64_t count, KeyedPlace* spare, bool interruptible) {
  sort_roughly(std::span(items, count), spare, interruptible);
  insertion_sort(std::span(items, count));
}

}  // namespace marquet
