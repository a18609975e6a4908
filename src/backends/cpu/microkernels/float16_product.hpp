#pragma once

// Part of float16.isa.cpp: matrix products, and Winograd's transforms around them.

#include "backends/cpu/microkernels/float16.hpp"
#include "backends/cpu/microkernels/simd_elements.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE::products {

// A tile keeps its sums, a vector of each row of a and one row of b in registers.
template <int kVectors>
inline constexpr int kMostRows = kVectors == 4   ? 5
                                 : kVectors == 3 ? 6
                                                 : 8;

// Moves on to the next row too. Compilers spend another one or two instructions on each of these.
template <int kVectors>
MARQUET_INLINE void load_row(const Half*& b, F16 (&row)[kVectors]) {
  register F16 v0 asm("v28");
  register F16 v1 asm("v29");
  register F16 v2 asm("v30");
  register F16 v3 asm("v31");
  if constexpr (kVectors == 1) {
    asm volatile("ldr q28, [%0], #16" : "+r"(b), "=w"(v0) : : "memory");
  } else if constexpr (kVectors == 2) {
    asm volatile("ldp q28, q29, [%0], #32" : "+r"(b), "=w"(v0), "=w"(v1) : : "memory");
  } else if constexpr (kVectors == 3) {
    asm volatile("ld1 {v28.8h-v30.8h}, [%0], #48" : "+r"(b), "=w"(v0), "=w"(v1), "=w"(v2) : : "memory");
  } else {
    asm volatile("ld1 {v28.8h-v31.8h}, [%0], #64"
                 : "+r"(b), "=w"(v0), "=w"(v1), "=w"(v2), "=w"(v3)
                 :
                 : "memory");
  }
  row[0] = v0;
  if constexpr (kVectors > 1) row[1] = v1;
  if constexpr (kVectors > 2) row[2] = v2;
  if constexpr (kVectors > 3) row[3] = v3;
}

// One step of the depth for each of these lanes of a.
template <int kRows, int kVectors, int kLane, int... kLater>
MARQUET_INLINE void add_steps(F16 (&sums)[kRows][kVectors], const F16 (&a)[kRows], const Half*& b,
                              LaneList<kLane, kLater...>) {
  F16 row[kVectors];
  load_row(b, row);
  MARQUET_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) {
    asm volatile("fmla %0.8h, %1.8h, %2.h[%3]"
                 : "+w"(sums[i % kRows][i / kRows])
                 : "w"(row[i / kRows]), "x"(a[i % kRows]), "n"(kLane));
  }
  if constexpr (sizeof...(kLater) > 0) add_steps(sums, a, b, LaneList<kLater...>{});
}

// One sum's share of the depth, for one panel: c = clamp(a * b + start + addend), in whole vectors.
struct Pass {
  const Half* const* a_rows;
  int64_t a_offset;
  const DepthSegment* segments;
  const Half* b;
  int64_t last_vector;  // Its first column.
  Rows<const Half> addend{};
  Rows<Half> c;
  Clamp<Half> clamp{Bounds{}};
  F16 start[kHalfPanel / kHalfLanes]{};
};

template <int kRows, int kVectors>
__attribute__((noinline)) void multiply_tiles(const Pass& pass, int64_t row, int64_t tiles) {
  const Half* const* a_rows = pass.a_rows + row;
  const Half* addend = pass.addend.data == nullptr ? nullptr : pass.addend.data + row * pass.addend.stride;
  Half* c = pass.c.data + row * pass.c.stride;
  const int64_t last_vector = kVectors == 1 ? 0 : pass.last_vector;
  const auto column = [=](int v)
                          MARQUET_INLINE_LAMBDA { return v == kVectors - 1 ? last_vector : v * kHalfLanes; };
  for (; tiles > 0; --tiles, a_rows += kRows) {
    F16 sums[kRows][kVectors];
    const char* a[kRows];
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      a[r] = reinterpret_cast<const char*>(a_rows[r]);
      unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { sums[r][v] = pass.start[v]; });
    });
    const Half* b = pass.b;
    const DepthSegment* segment = pass.segments;
    do {
      int64_t at = (pass.a_offset + segment->offset) * sizeof(Half);
      const int64_t end = at + segment->length * sizeof(Half);
      F16 values[kRows];
      for (const int64_t last = end - sizeof(F16); at <= last; at += sizeof(F16)) {
        unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA { values[r] = load_as<F16>(a[r] + at); });
        add_steps(sums, values, b, list_lanes<kHalfLanes>());
        asm("" : "+r"(at));  // Or each row gets a pointer of its own to advance.
      }
      for (; at != end; at += sizeof(Half)) {
        MARQUET_UNROLL
        for (int r = 0; r < kRows; ++r)
          asm volatile("ldr %h0, [%1, %2]" : "=x"(values[r]) : "r"(a[r]), "r"(at) : "memory");
        add_steps(sums, values, b, list_lanes<1>());
      }
    } while (!segment++->ends_sum);
    if (addend != nullptr) {
      const int64_t stride = pass.addend.stride;
      unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
        unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { sums[r][v] += load(addend + column(v)); });
        addend += stride;
      });
    }
    pass.clamp.each<kRows * kVectors>(
        [&](int i) MARQUET_INLINE_LAMBDA -> F16& { return sums[i / kVectors][i % kVectors]; });
    const int64_t stride = pass.c.stride;
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { store(c + column(v), sums[r][v]); });
      c += stride;
    });
  }
}

// Goes through the sums of one panel.
class PanelWalk {
 public:
  MARQUET_INLINE PanelWalk(const HalfProduct& product, int64_t column, int64_t row, Rows<Half> c)
      : columns(at_most(product.columns - column, kHalfPanel)),
        vectors((columns + kHalfLanes - 1) / kHalfLanes),
        pass{.a_rows = product.a_rows + row,
             .a_offset = product.a_offset,
             .segments = product.segments,
             .b = product.b + column * product.depth,
             .last_vector = vectors == 1 ? 0 : columns - kHalfLanes,
             .c = c},
        left_(product.depth) {}

  // Calls `prepare(is_last)`, which may change the pass, and then multiplies. Returns whether sums remain.
  template <class Prepare>
  MARQUET_INLINE bool advance(int64_t rows, Prepare prepare) {
    const DepthSegment* next = pass.segments;
    int64_t length = next->length;
    while (!next++->ends_sum) length += next->length;
    left_ -= length;
    prepare(left_ == 0);
    multiply(rows);
    pass.segments = next;
    pass.b += length * vectors * kHalfLanes;
    return left_ > 0;
  }

  int64_t columns;
  int64_t vectors;
  Pass pass;

 private:
  __attribute__((noinline)) void multiply(int64_t rows) const {
    with_constant<kHalfPanel / kHalfLanes>(vectors, [&](auto width) MARQUET_INLINE_LAMBDA {
      constexpr int kVectors = decltype(width)::value;
      TileRuns<kMostRows<kVectors>>(rows).for_each(
          [&](auto height, int64_t row, int64_t tiles)
              MARQUET_INLINE_LAMBDA { multiply_tiles<decltype(height)::value, kVectors>(pass, row, tiles); });
    });
  }

  int64_t left_;
};

// The rows whose sums wait on the stack: whole tiles of each height.
inline constexpr int64_t kWaitingRows = 120;

// Leaves the sums for whole vectors of columns in `c`.
inline void multiply_panel(PanelWalk& walk, int64_t rows, const float* bias, const Bounds& bounds) {
  Pass& pass = walk.pass;
  if (bias != nullptr && walk.columns < kHalfLanes) {
    pass.start[0] = Elements<Half>::from_floats(bias, Tail(walk.columns));
  } else if (bias != nullptr) {
    for (int64_t v = 0; v < walk.vectors; ++v)
      pass.start[v] = Elements<Half>::from_floats(bias + at_most(v * kHalfLanes, pass.last_vector), Whole{});
  }
  while (walk.advance(rows, [&](bool is_last) MARQUET_INLINE_LAMBDA {
    if (is_last && (bounds.has_low || bounds.has_high)) pass.clamp = Clamp<Half>(bounds);
  })) {
    pass.addend = {pass.c.data, pass.c.stride};
    for (F16& start : pass.start) start = F16{};
  }
}

// For a last panel that doesn't fill a vector.
inline void multiply_few_columns(const HalfProduct& product, int64_t column, const SumTarget<Half>& target,
                                 const Bounds& bounds) {
  const Tail lanes(product.columns - column);
  Half sums[kWaitingRows][kHalfLanes];
  for (int64_t first = 0; first < product.rows; first += kWaitingRows) {
    const int64_t rows = at_most(product.rows - first, kWaitingRows);
    PanelWalk walk(product, column, first, {sums[0], kHalfLanes});
    if (target.addend.data != nullptr) {
      for (int64_t r = 0; r < rows; ++r)
        store(sums[r], load(target.addend.data + (first + r) * target.addend.stride + column, lanes));
      walk.pass.addend = {sums[0], kHalfLanes};
    }
    multiply_panel(walk, rows, target.bias == nullptr ? nullptr : target.bias + column, bounds);
    for (int64_t r = 0; r < rows; ++r)
      store(target.c.data + (first + r) * target.c.stride + column, load(sums[r]), lanes);
  }
}

inline void multiply(const HalfProduct& product, const SumTarget<Half>& target, const Bounds& bounds) {
  for (int64_t column = 0; column < product.columns; column += kHalfPanel) {
    if (product.columns - column < kHalfLanes) return multiply_few_columns(product, column, target, bounds);
    PanelWalk walk(product, column, 0, {target.c.data + column, target.c.stride});
    if (target.addend.data != nullptr) walk.pass.addend = {target.addend.data + column, target.addend.stride};
    multiply_panel(walk, product.rows, target.bias == nullptr ? nullptr : target.bias + column, bounds);
  }
}

inline void widen(Rows<const Half> sums, int64_t rows, int64_t columns, const SumTarget<float>& given) {
  const SumTarget<float> target = given;
  // A few columns are quicker one at a time than as part of a vector.
  const int64_t singles = columns % kHalfLanes < kLanes ? columns % kHalfLanes : 0;
  for (int64_t n = columns - singles; n < columns; ++n) {
    const float bias = target.bias == nullptr ? 0 : target.bias[n];
    const auto sum = [&](int64_t r) { return load_as<float16_t>(sums.data + r * sums.stride + n) + bias; };
    float* const c = target.c.data + n;
    if (target.addend.data == nullptr) {
      for (int64_t r = 0; r < rows; ++r) c[r * target.c.stride] = sum(r);
    } else {
      for (int64_t r = 0; r < rows; ++r)
        c[r * target.c.stride] = sum(r) + target.addend.data[r * target.addend.stride + n];
    }
  }
  for_each_vector_of<Half>(columns - singles, [&](int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
    const Widened bias = target.bias == nullptr ? Widened{} : load_widened(target.bias + n, lanes);
    const auto for_rows = [&](auto term) MARQUET_INLINE_LAMBDA {
      for (int64_t r = 0; r < rows; ++r) {
        const Widened sum = widened(load(sums.data + r * sums.stride + n, lanes));
        const Widened other = term(r);
        store(target.c.data + r * target.c.stride + n, Widened{sum.low + other.low, sum.high + other.high},
              lanes);
      }
    };
    if (target.addend.data == nullptr) return for_rows([&](int64_t) MARQUET_INLINE_LAMBDA { return bias; });
    for_rows([&](int64_t r) MARQUET_INLINE_LAMBDA {
      const Widened addend = load_widened(target.addend.data + r * target.addend.stride + n, lanes);
      return Widened{addend.low + bias.low, addend.high + bias.high};
    });
  });
}

inline void multiply_to_floats(const HalfProduct& product, const SumTarget<float>& whole) {
  Half sums[kWaitingRows][kHalfPanel];
  for (int64_t column = 0; column < product.columns; column += kHalfPanel) {
    for (int64_t first = 0; first < product.rows; first += kWaitingRows) {
      const int64_t rows = at_most(product.rows - first, kWaitingRows);
      SumTarget<float> target{.c = {whole.c.data + first * whole.c.stride + column, whole.c.stride},
                              .bias = whole.bias == nullptr ? nullptr : whole.bias + column};
      if (whole.addend.data != nullptr)
        target.addend = {whole.addend.data + first * whole.addend.stride + column, whole.addend.stride};
      PanelWalk walk(product, column, first, {sums[0], kHalfPanel});
      for (bool more = true; more; target = {.c = target.c, .addend = {target.c.data, target.c.stride}}) {
        more = walk.advance(rows, [](bool) {});
        widen({sums[0], kHalfPanel}, rows, walk.columns, target);
      }
    }
  }
}

// The values at 0, 1, -1 and infinity. Each output is made only of those that come from its own window.
MARQUET_INLINE void evaluate(const F16 (&d)[kHalfPatch], F16 (&at)[kHalfPatch]) {
  at[0] = d[0] - d[2];
  at[1] = d[1] + d[2];
  at[2] = d[2] - d[1];
  at[3] = d[1] - d[3];
}

MARQUET_INLINE void interpolate(const F16 (&at)[kHalfPatch], F16 (&y)[kHalfTile]) {
  y[0] = at[0] + (at[1] + at[2]);
  y[1] = (at[1] - at[2]) - at[3];
}

inline void transform_patches(const HalfPatches& given) {
  const HalfPatches job = given;
  for (int64_t first = 0; first < job.channels; first += kHalfLanes) {
    const int64_t c = at_most(first, job.channels - kHalfLanes);
    const Half* pixel = job.pixels.data + c;
    // Neighbouring patches share two columns.
    F16 columns[kHalfPatch][kHalfPatch];
    const auto read_column = [&](int x) MARQUET_INLINE_LAMBDA {
      F16 column[kHalfPatch];
      unrolled<kHalfPatch>([&](int y)
                               MARQUET_INLINE_LAMBDA { column[y] = load(pixel + y * job.pixels.stride); });
      evaluate(column, columns[x]);
      pixel += job.channels;
    };
    unrolled<kHalfTile>(read_column);
    for (int64_t tile = 0; tile < job.tiles; ++tile) {
      Half* to = job.points.data + tile * job.points.stride + c;
      asm("" : "+r"(to), "+r"(pixel));  // Or each address gets a pointer of its own to advance.
      unrolled<kHalfTile>([&](int x) MARQUET_INLINE_LAMBDA { read_column(kHalfTile + x); });
      unrolled<kHalfPatch>([&](int y) MARQUET_INLINE_LAMBDA {
        F16 points[kHalfPatch];
        evaluate({columns[0][y], columns[1][y], columns[2][y], columns[3][y]}, points);
        unrolled<kHalfPatch>(
            [&](int x) MARQUET_INLINE_LAMBDA { store(to + (y * kHalfPatch + x) * job.channels, points[x]); });
        unrolled<kHalfTile>([&](int x) MARQUET_INLINE_LAMBDA { columns[x][y] = columns[kHalfTile + x][y]; });
      });
    }
  }
}

inline void transform_tiles(const HalfTiles& given) {
  const HalfTiles job = given;
  const Clamp<Half> clamp(job.bounds);
  const SumTarget<Half>& upper = job.upper;
  const int64_t down = job.lower.c.data - upper.c.data;
  const int64_t addend_down = job.lower.addend.data - upper.addend.data;
  for_each_vector_of<Half>(job.filters, [&](int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
    const F16 bias = upper.bias == nullptr ? F16{} : Elements<Half>::from_floats(upper.bias + n, lanes);
    const Half* sums = job.sums.data + n;
    for (int64_t x = 0; x < job.pixels; x += kHalfTile, sums += job.sums.stride) {
      F16 rows[kHalfPatch][kHalfTile];
      unrolled<kHalfPatch>([&](int y) MARQUET_INLINE_LAMBDA {
        F16 row[kHalfPatch];
        unrolled<kHalfPatch>([&](int i) MARQUET_INLINE_LAMBDA {
          row[i] = load(sums + (y * kHalfPatch + i) * kHalfPanel, lanes);
        });
        interpolate(row, rows[y]);
      });
      F16 tile[kHalfTile][kHalfTile];  // By column.
      unrolled<kHalfTile>([&](int i) MARQUET_INLINE_LAMBDA {
        interpolate({rows[0][i], rows[1][i] + bias, rows[2][i], rows[3][i]}, tile[i]);
      });
      const auto output = [&](int i)
                              MARQUET_INLINE_LAMBDA -> F16& { return tile[i / kHalfTile][i % kHalfTile]; };
      // An output beyond the image takes the place of its neighbour, which is stored after it.
      const bool is_whole = x + 1 < job.pixels;
      if (upper.addend.data != nullptr) {
        const Half* addend = upper.addend.data + x * upper.addend.stride + n;
        const int64_t across = is_whole ? upper.addend.stride : 0;
        unrolled<kHalfTile * kHalfTile>([&](int i) MARQUET_INLINE_LAMBDA {
          output(i) += load(addend + i / kHalfTile * across + i % kHalfTile * addend_down, lanes);
        });
      }
      clamp.each<kHalfTile * kHalfTile>(output);
      Half* c = upper.c.data + x * upper.c.stride + n;
      const int64_t across = is_whole ? upper.c.stride : 0;
      MARQUET_UNROLL
      for (int i = kHalfTile * kHalfTile - 1; i >= 0; --i)
        store(c + i / kHalfTile * across + i % kHalfTile * down, output(i), lanes);
    }
  });
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE::products
