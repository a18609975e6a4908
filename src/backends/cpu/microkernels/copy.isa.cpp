#include "backends/cpu/microkernels/copy.hpp"

#include "backends/cpu/microkernels/tile.hpp"
#include "base/copy_bytes.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

constexpr int kVectorBytes = sizeof(F32);
// From here on, the C library's copy repays its call.
constexpr int64_t kLongRun = 4096;

template <class T, int kBytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kBytes)));
};
// Most shuffles stay within 128 bits, where they are cheap for every element size on every machine.
template <class T>
using Narrow = typename VectorOf<T, 16>::Type;
template <class T>
constexpr int kNarrowLanes = 16 / sizeof(T);

// Calls `body(offset)` for pieces that cover `count`, which is at least one. The last may overlap.
template <int kPiece, class Body>
MARQUET_INLINE void cover(int64_t count, Body body) {
  const int64_t last = count - kPiece;
  for (int64_t offset = 0; offset < count; offset += kPiece) body(offset < last ? offset : last);
}

// Calls `body(Constant<width>{})` with the widest move that `bytes` can take.
template <int kWidth = kVectorBytes, class Body>
MARQUET_INLINE auto with_width(int64_t bytes, Body body) {
  if constexpr (kWidth > 1) {
    if (bytes < kWidth) return with_width<kWidth / 2>(bytes, body);
  }
  return body(Constant<kWidth>{});
}

template <int kWidth>
MARQUET_INLINE void move_run(const std::byte* from, std::byte* to, int64_t bytes) {
  using Piece = typename VectorOf<uint8_t, kWidth>::Type;
  const int64_t last = bytes - kWidth;
  for (int64_t offset = 0; offset < last; offset += kWidth)
    store_as(to + offset, load_as<Piece>(from + offset));
  store_as(to + last, load_as<Piece>(from + last));
}

template <int kWidth>
void copy_runs(const CopyPlane& given, const std::byte* from, std::byte* to) {
  const CopyPlane plane = given;
  const int64_t bytes = plane.columns * plane.element_bytes;
  for (int64_t row = 0; row < plane.rows; ++row, from += plane.from_row, to += plane.to_row) {
    if (kWidth == kVectorBytes && bytes >= kLongRun) {
      copy_bytes(to, from, bytes);
    } else {
      move_run<kWidth>(from, to, bytes);
    }
  }
}

template <class T>
void copy_elements(const CopyPlane& given, const std::byte* from, std::byte* to) {
  const CopyPlane plane = given;
  for (int64_t row = 0; row < plane.rows; ++row, from += plane.from_row, to += plane.to_row) {
    _Pragma("GCC unroll 4") for (int64_t column = 0; column < plane.columns; ++column) {
      store_as(to + column * plane.to_column, load_as<T>(from + column * plane.from_column));
    }
  }
}

// Each row repeats one element, and is at least kBytes long.
template <class T, int kBytes>
void fill_runs(const CopyPlane& given, const std::byte* from, std::byte* to) {
  const CopyPlane plane = given;
  for (int64_t row = 0; row < plane.rows; ++row, from += plane.from_row, to += plane.to_row) {
    const auto value = typename VectorOf<T, kBytes>::Type{} + load_as<T>(from);
    const int64_t last = plane.columns * sizeof(T) - kBytes;
    _Pragma("GCC unroll 4") for (int64_t offset = 0; offset < last; offset += kBytes)
        store_as(to + offset, value);
    store_as(to + last, value);
  }
}

// Lane i of the result is lane `Pattern::source(i)` of the vectors laid end to end.
template <class Pattern, class V, int kCount, int... kLane>
MARQUET_INLINE V pick(const V (&v)[kCount], LaneList<kLane...>) {
  constexpr int kSize = sizeof...(kLane);
  constexpr int kPair = 2 * kSize;
  const V low = __builtin_shufflevector(v[0], v[1], (Pattern::source(kLane) % kPair)...);
  if constexpr (kCount == 2) {
    return low;
  } else {
    const V high = __builtin_shufflevector(v[2], v[kCount - 1], (Pattern::source(kLane) % kPair)...);
    return __builtin_shufflevector(low, high, (Pattern::source(kLane) < kPair ? kLane : kLane + kSize)...);
  }
}

// Vector kPart of kCount streams when they are interleaved, and stream kPart of interleaved ones.
template <int kSize, int kCount, int kPart>
struct Interleaved {
  static constexpr int source(int lane) {
    return (kPart * kSize + lane) % kCount * kSize + (kPart * kSize + lane) / kCount;
  }
};
template <int, int kCount, int kPart>
struct Separated {
  static constexpr int source(int lane) { return lane * kCount + kPart; }
};

template <template <int, int, int> class Pattern, class V, int kCount, int... kPart>
MARQUET_INLINE void write_parts(const V (&v)[kCount], std::byte* to, int64_t stride, LaneList<kPart...>) {
  constexpr int kSize = sizeof(V) / sizeof(v[0][0]);
  (store_as(to + kPart * stride, pick<Pattern<kSize, kCount, kPart>>(v, list_lanes<kSize>())), ...);
}

// Few planes become pixels: kCount columns, packed in the target.
template <class T, int kCount>
void interleave(const CopyPlane& plane, const std::byte* from, std::byte* to) {
  const int64_t stream = plane.from_column;
  cover<kNarrowLanes<T>>(plane.rows, [&](int64_t row) MARQUET_INLINE_LAMBDA {
    Narrow<T> v[kCount];
    unrolled<kCount>(
        [&](int i) MARQUET_INLINE_LAMBDA { v[i] = load_as<Narrow<T>>(from + i * stream + row * sizeof(T)); });
    write_parts<Interleaved>(v, to + row * kCount * sizeof(T), 16, list_lanes<kCount>());
  });
}

// The reverse: kCount rows, packed in the source.
template <class T, int kCount>
void separate(const CopyPlane& plane, const std::byte* from, std::byte* to) {
  const int64_t stream = plane.to_row;
  cover<kNarrowLanes<T>>(plane.columns, [&](int64_t column) MARQUET_INLINE_LAMBDA {
    Narrow<T> v[kCount];
    unrolled<kCount>([&](int i) MARQUET_INLINE_LAMBDA {
      v[i] = load_as<Narrow<T>>(from + column * kCount * sizeof(T) + i * 16);
    });
    write_parts<Separated>(v, to + column * sizeof(T), stream, list_lanes<kCount>());
  });
}

// The second vector starts a lane early, so that nothing past the last wanted element is read.
template <int kSize>
struct EveryOther {
  static constexpr int source(int lane) { return 2 * lane + (2 * lane >= kSize ? 1 : 0); }
};

template <class T, int kBytes>
void copy_every_other(const CopyPlane& given, const std::byte* from, std::byte* to) {
  using V = typename VectorOf<T, kBytes>::Type;
  constexpr int kSize = kBytes / sizeof(T);
  const CopyPlane plane = given;
  for (int64_t row = 0; row < plane.rows; ++row, from += plane.from_row, to += plane.to_row) {
    cover<kSize>(plane.columns, [&](int64_t column) MARQUET_INLINE_LAMBDA {
      const std::byte* source = from + 2 * column * sizeof(T);
      const V v[] = {load_as<V>(source), load_as<V>(source + kBytes - sizeof(T))};
      store_as(to + column * sizeof(T), pick<EveryOther<kSize>>(v, list_lanes<kSize>()));
    });
  }
}

template <int kSize>
struct Reversed {
  static constexpr int source(int lane) { return kSize - 1 - lane; }
};

template <class T>
void copy_backwards(const CopyPlane& given, const std::byte* from, std::byte* to) {
  constexpr int kSize = kNarrowLanes<T>;
  const CopyPlane plane = given;
  for (int64_t row = 0; row < plane.rows; ++row, from += plane.from_row, to += plane.to_row) {
    cover<kSize>(plane.columns, [&](int64_t column) MARQUET_INLINE_LAMBDA {
      const Narrow<T> v[] = {load_as<Narrow<T>>(from - (column + kSize - 1) * sizeof(T)), {}};
      store_as(to + column * sizeof(T), pick<Reversed<kSize>>(v, list_lanes<kSize>()));
    });
  }
}

template <class T>
MARQUET_INLINE void transpose_square(const std::byte* from, int64_t from_stride, std::byte* to,
                                     int64_t to_stride) {
  constexpr int kSize = kNarrowLanes<T>;
  Narrow<T> v[kSize];
  unrolled<kSize>([&](int i) MARQUET_INLINE_LAMBDA { v[i] = load_as<Narrow<T>>(from + i * from_stride); });
  MARQUET_UNROLL
  for (int round = 1; round < kSize; round *= 2) {
    Narrow<T> zipped[kSize];
    unrolled<kSize / 2>([&](int i) MARQUET_INLINE_LAMBDA {
      const Narrow<T> pair[] = {v[i], v[i + kSize / 2]};
      zipped[2 * i] = pick<Interleaved<kSize, 2, 0>>(pair, list_lanes<kSize>());
      zipped[2 * i + 1] = pick<Interleaved<kSize, 2, 1>>(pair, list_lanes<kSize>());
    });
    unrolled<kSize>([&](int i) MARQUET_INLINE_LAMBDA { v[i] = zipped[i]; });
  }
  unrolled<kSize>([&](int i) MARQUET_INLINE_LAMBDA { store_as(to + i * to_stride, v[i]); });
}

// The source runs along the rows and the target along the columns. A band of columns is finished before the
// next, so that the source's cache lines are used up while they are near.
template <class T>
void transpose_plane(const CopyPlane& given, const std::byte* from, std::byte* to) {
  constexpr int kSize = kNarrowLanes<T>;
  constexpr int64_t kBand = 64;
  const CopyPlane plane = given;
  for (int64_t first = 0, width = 0; first < plane.columns; first += width) {
    width = plane.columns - first < kBand + kSize ? plane.columns - first : kBand;
    cover<kSize>(plane.rows, [&](int64_t row) MARQUET_INLINE_LAMBDA {
      const std::byte* source = from + row * sizeof(T) + first * plane.from_column;
      std::byte* target = to + row * plane.to_row + first * sizeof(T);
      cover<kSize>(width, [&](int64_t column) MARQUET_INLINE_LAMBDA {
        transpose_square<T>(source + column * plane.from_column, plane.from_column,
                            target + column * sizeof(T), plane.to_row);
      });
    });
  }
}

// Lines that lie a multiple of this apart evict each other from the first cache.
constexpr int64_t kCrowdedStride = 1024;
constexpr int kLineBytes = 64;

// For a source with such a stride. Squares a cache line wide go through a buffer, so each line is read once.
template <class T>
void transpose_lines(const CopyPlane& given, const std::byte* from, std::byte* to) {
  constexpr int kSize = kNarrowLanes<T>;
  constexpr int kSide = kLineBytes / sizeof(T);
  const CopyPlane plane = given;
  alignas(kLineBytes) std::byte square[kSide * kLineBytes];
  // The side whose lines are far apart is followed for a while, so that they can be fetched ahead.
  const bool follows_source = plane.from_column > plane.to_row;
  cover<kSide>(follows_source ? plane.columns : plane.rows, [&](int64_t outer) MARQUET_INLINE_LAMBDA {
    cover<kSide>(follows_source ? plane.rows : plane.columns, [&](int64_t inner) MARQUET_INLINE_LAMBDA {
      const int64_t row = follows_source ? inner : outer;
      const int64_t column = follows_source ? outer : inner;
      const std::byte* source = from + row * sizeof(T) + column * plane.from_column;
      for (int across = 0; across < kSide; across += kSize) {
        for (int down = 0; down < kSide; down += kSize) {
          transpose_square<T>(source + across * plane.from_column + down * sizeof(T), plane.from_column,
                              square + down * kLineBytes + across * sizeof(T), kLineBytes);
        }
      }
      std::byte* target = to + row * plane.to_row + column * sizeof(T);
      for (int line = 0; line < kSide; ++line)
        move_run<kVectorBytes>(square + line * kLineBytes, target + line * plane.to_row, kLineBytes);
    });
  });
}

template <class T>
CopyFunction* choose_transposition(const CopyPlane& plane) {
  constexpr int64_t kBytes = sizeof(T);
  const bool tall = plane.rows >= kNarrowLanes<T>;
  const bool wide = plane.columns >= kNarrowLanes<T>;
  if constexpr (kBytes >= 4) {
    if (plane.rows * kBytes >= kLineBytes && plane.columns * kBytes >= kLineBytes &&
        plane.from_column % kCrowdedStride == 0) {
      return transpose_lines<T>;
    }
  }
  if (tall && wide) return transpose_plane<T>;
  if constexpr (kBytes <= 4) {
    if (tall && plane.to_row == plane.columns * kBytes) {
      if (plane.columns == 2) return interleave<T, 2>;
      if (plane.columns == 3) return interleave<T, 3>;
      if (kBytes == 1 && plane.columns == 4) return interleave<uint8_t, 4>;
    }
    if (wide && plane.from_column == plane.rows * kBytes) {
      if (plane.rows == 2) return separate<T, 2>;
      if (plane.rows == 3) return separate<T, 3>;
      if (kBytes == 1 && plane.rows == 4) return separate<uint8_t, 4>;
    }
  }
  return copy_elements<T>;
}

template <class T>
CopyFunction* choose_for(const CopyPlane& plane) {
  constexpr int64_t kBytes = sizeof(T);
  const bool wide = plane.columns >= kNarrowLanes<T>;
  if (plane.to_column != kBytes) return copy_elements<T>;
  if (plane.from_column == 0 && wide)
    return plane.columns * kBytes >= kVectorBytes ? fill_runs<T, kVectorBytes> : fill_runs<T, 16>;
  if (plane.from_column == -kBytes && wide) return copy_backwards<T>;
  if (plane.from_row == kBytes && plane.rows > 1) return choose_transposition<T>(plane);
  if (plane.from_column != 2 * kBytes || !wide) return copy_elements<T>;
  return kBytes == 4 && plane.columns >= kLanes ? copy_every_other<uint32_t, kVectorBytes>
                                                : copy_every_other<T, 16>;
}

CopyFunction* choose(const CopyPlane& plane) {
  if (plane.from_column == plane.element_bytes && plane.to_column == plane.element_bytes) {
    return with_width(plane.columns * plane.element_bytes,
                      [](auto width) -> CopyFunction* { return copy_runs<decltype(width)::value>; });
  }
  switch (plane.element_bytes) {
    case 1:
      return choose_for<uint8_t>(plane);
    case 2:
      return choose_for<uint16_t>(plane);
    case 4:
      return choose_for<uint32_t>(plane);
    default:
      return choose_for<uint64_t>(plane);
  }
}

// Blocks of one word, which land side by side.
template <class T>
MARQUET_INLINE void gather_elements(const BlockGather& job, const std::byte* from, std::byte* to) {
  for (int64_t row = 0; row < job.rows; ++row, from += job.from_row, to += job.to_row) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < job.count; ++i)
      store_as(to + i * sizeof(T), load_as<T>(from + job.indices[i] * job.from_block));
  }
}

void gather(const BlockGather& given, const std::byte* from, std::byte* to) {
  const BlockGather job = given;
  if (job.to_block == 4 && job.block_bytes == 4) return gather_elements<uint32_t>(job, from, to);
  if (job.to_block == 8 && job.block_bytes == 8) return gather_elements<uint64_t>(job, from, to);
  with_width(job.block_bytes, [&](auto width) MARQUET_INLINE_LAMBDA {
    for (int64_t row = 0; row < job.rows; ++row, from += job.from_row, to += job.to_row) {
      for (int64_t i = 0; i < job.count; ++i) {
        move_run<decltype(width)::value>(from + job.indices[i] * job.from_block, to + i * job.to_block,
                                         job.block_bytes);
      }
    }
  });
}

template <class T, int kBytes>
void zip_rows(RowZip zip) {
  using V = typename VectorOf<T, kBytes>::Type;
  for (; zip.rows > 0; --zip.rows, zip.a += zip.a_row, zip.b += zip.b_row, zip.to += zip.to_row) {
    if (zip.columns * sizeof(T) < kBytes) {
      for (int64_t at = 0; at < zip.columns * sizeof(T); at += sizeof(T)) {
        store_as(zip.to + 2 * at, load_as<T>(zip.a + at));
        store_as(zip.to + 2 * at + sizeof(T), load_as<T>(zip.b + at));
      }
      continue;
    }
    cover<kBytes>(zip.columns * sizeof(T), [&](int64_t at) MARQUET_INLINE_LAMBDA {
      const V v[] = {load_as<V>(zip.a + at), load_as<V>(zip.b + at)};
      write_parts<Interleaved>(v, zip.to + 2 * at, kBytes, list_lanes<2>());
    });
  }
}

void zip(const RowZip& zip) {
  if (zip.element_bytes == 2) return zip_rows<uint16_t, 16>(zip);
  zip.element_bytes == 1 ? zip_rows<uint8_t, 16>(zip) : zip_rows<uint32_t, kVectorBytes>(zip);
}

}  // namespace

MARQUET_KERNEL_TABLE(CopyKernels) = {kIsa, choose, gather, zip};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
