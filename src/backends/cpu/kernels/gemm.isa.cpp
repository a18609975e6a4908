#include "backends/cpu/kernels/gemm.hpp"

#include "backends/cpu/kernels/simd_math.hpp"
#include "backends/cpu/kernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

constexpr int kUnroll = 4;

// Walks through the next panel at a pace that ends with this one, so memory works while the core does.
struct Lookahead {
  const char* at;
  int64_t step;
};

// Finishes and stores one vector's column of a tile.
template <int kRows, int kVectors, class Lanes>
MARQUET_INLINE void store_column(F32 (&sums)[kRows][kVectors], int v, const PanelProduct& product,
                                 int64_t row, Lanes lanes) {
  if (product.addend.data != nullptr) {
    const int64_t stride = product.addend.stride;
    const float* addend = product.addend.data + row * stride + v * kLanes;
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA { sums[r][v] += load(addend + r * stride, lanes); });
  }
  if (product.clamps) {
    const F32 low = splat(product.low);
    const F32 high = splat(product.high);
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA { sums[r][v] = clamp(sums[r][v], low, high); });
  }
  const int64_t stride = product.c.stride;
  float* c = product.c.data + row * stride + v * kLanes;
  unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA { store(c + r * stride, sums[r][v], lanes); });
}

template <int kRows, int kVectors>
__attribute__((noinline)) void multiply_tiles(const PanelProduct& product, const F32* bias, int64_t row,
                                              int64_t tiles, Lookahead& lookahead) {
  // A small tile keeps several sets of sums, for as many steps of the depth.
  constexpr int kSets = kRows * kVectors <= 2 ? 4 : kRows * kVectors <= 4 ? 2 : 1;
  constexpr int kWidth = kVectors * kLanes;
  const char* ahead = lookahead.at;
  const int64_t ahead_step = lookahead.step;
  for (; tiles > 0; --tiles, row += kRows) {
    F32 sets[kSets][kRows][kVectors];
    const float* a[kRows];
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      a[r] = product.a_rows[row + r];
      unrolled<kSets * kVectors>([&](int i) MARQUET_INLINE_LAMBDA {
        sets[i / kVectors][r][i % kVectors] = i < kVectors ? bias[i] : F32{};
      });
    });
    if (product.addend.data != nullptr) {
      const float* addend = product.addend.data + row * product.addend.stride;
      unrolled<kRows * kLinesOf<kVectors>>([&](int i) MARQUET_INLINE_LAMBDA {
        __builtin_prefetch(addend + i % kRows * product.addend.stride + i / kRows * kLineFloats);
      });
    }
    const float* b = product.b;
    const int64_t* offsets = product.a_offsets;
    const auto step = [&](int k) MARQUET_INLINE_LAMBDA {
      const int64_t offset = offsets[k];
      add_outer_product(
          sets[k % kSets], [&](int r) MARQUET_INLINE_LAMBDA { return a[r][offset]; }, b + k * kWidth);
    };
    for (const int64_t* end = offsets + (product.depth & -kUnroll); offsets != end;) {
      unrolled<kLinesOf<kVectors>>([&](int i) MARQUET_INLINE_LAMBDA { prefetch_to_l2(ahead + i * 64); });
      ahead += ahead_step;
      unrolled<kUnroll>(step);
      offsets += kUnroll;
      b += kUnroll * kWidth;
    }
    _Pragma("GCC unroll 1") for (const int64_t* end = product.a_offsets + product.depth; offsets != end;) {
      step(0);
      ++offsets;
      b += kWidth;
    }
    auto& sums = sets[0];
    MARQUET_UNROLL
    for (int set = 1; set < kSets; ++set) {
      unrolled<kRows * kVectors>([&](int i) MARQUET_INLINE_LAMBDA {
        sums[i / kVectors][i % kVectors] += sets[set][i / kVectors][i % kVectors];
      });
    }
    unrolled<kVectors - 1>([&](int v)
                               MARQUET_INLINE_LAMBDA { store_column(sums, v, product, row, Whole{}); });
    if (product.columns == kWidth) {
      store_column(sums, kVectors - 1, product, row, Whole{});
    } else {
      store_column(sums, kVectors - 1, product, row, Tail(product.columns - (kWidth - kLanes)));
    }
  }
  lookahead.at = ahead;
}

void multiply_panel(const PanelProduct& product) {
  with_constant<kPanelVectors>((product.columns + kLanes - 1) / kLanes, [&](auto vectors) {
    constexpr int kVectors = decltype(vectors)::value;
    F32 bias[kVectors] = {};
    if (product.bias != nullptr) {
      for_each_vector(product.columns,
                      [&](int64_t n, auto lanes) { bias[n / kLanes] = load(product.bias + n, lanes); });
    }
    const TileRuns runs(product.rows);
    Lookahead lookahead{reinterpret_cast<const char*>(product.b), 0};
    if (product.next_b != nullptr) {
      const uint32_t tiles = runs.tiles;
      const uint32_t even_pace = (kUnroll * kVectors * sizeof(F32) + tiles - 1) / tiles;
      constexpr uint32_t kFastest = kLinesOf<kVectors> * 64;
      lookahead = {reinterpret_cast<const char*>(product.next_b),
                   even_pace < kFastest ? even_pace : kFastest};
    }
    runs.for_each([&](auto height, int64_t row, int64_t tiles) {
      multiply_tiles<decltype(height)::value, kVectors>(product, bias, row, tiles, lookahead);
    });
  });
}

// Gives the packed row of each source row in turn.
class PackedRows {
 public:
  PackedRows(const MatrixSource& source, float* packed, int64_t width)
      : start_(packed),
        width_(width),
        interleave_(source.interleave),
        jump_(source.depth / source.interleave * width) {}

  MARQUET_INLINE float* next() {
    float* row = start_ + phase_ * jump_;
    if (++phase_ == interleave_) {
      phase_ = 0;
      start_ += width_;
    }
    return row;
  }

 private:
  float* start_;
  int64_t width_;
  int64_t interleave_;
  int64_t jump_;
  int64_t phase_ = 0;
};

void pack_panel(const MatrixSource& source, float* packed) {
  const int64_t width = (source.columns + kLanes - 1) / kLanes * kLanes;
  PackedRows rows(source, packed, width);
  int64_t k = 0;
  if (source.column_stride == 1) {
    for (; k < source.depth; ++k) {
      const float* from = source.data + k * source.depth_stride;
      float* to = rows.next();
      for_each_vector(source.columns, [&](int64_t n, auto lanes) { store(to + n, load(from + n, lanes)); });
    }
  } else if (source.depth_stride == 1) {
    for (; k + kLanes <= source.depth; k += kLanes) {
      float* to[kLanes];
      unrolled<kLanes>([&](int i) MARQUET_INLINE_LAMBDA { to[i] = rows.next(); });
      for (int64_t n = 0; n < width; n += kLanes) {
        F32 square[kLanes];
        unrolled<kLanes>([&](int i) MARQUET_INLINE_LAMBDA {
          square[i] = n + i < source.columns ? load(source.data + (n + i) * source.column_stride + k) : F32{};
        });
        transpose(square);
        unrolled<kLanes>([&](int i) MARQUET_INLINE_LAMBDA { store(to[i] + n, square[i]); });
      }
    }
  }
  for (; k < source.depth; ++k) {
    float* to = rows.next();
    store(to + width - kLanes, F32{});
    for (int64_t n = 0; n < source.columns; ++n) {
      to[n] = source.data[k * source.depth_stride + n * source.column_stride];
    }
  }
}

// Adds kCount rows of b, each times its element of x, to y.
template <int kCount>
MARQUET_INLINE void add_scaled_rows(const float* x, const MatrixSource& b, int64_t k, float* y) {
  F32 factors[kCount];
  unrolled<kCount>([&](int i) MARQUET_INLINE_LAMBDA { factors[i] = splat(x[k + i]); });
  const int64_t stride = b.depth_stride;
  const float* rows = b.data + k * stride;
  for_each_vector(b.columns, [&](int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
    F32 sum = factors[0] * load(rows + n, lanes);
    MARQUET_UNROLL
    for (int i = 1; i < kCount; ++i) sum = fma(factors[i], load(rows + i * stride + n, lanes), sum);
    store(y + n, k == 0 ? sum : sum + load(y + n, lanes), lanes);
  });
}

template <int kCount>
MARQUET_INLINE void dot_columns(const float* x, const MatrixSource& b, int64_t n, float* y) {
  F32 sums[kCount] = {};
  const int64_t stride = b.column_stride;
  const float* columns = b.data + n * stride;
  for_each_vector(b.depth, [&](int64_t k, auto lanes) MARQUET_INLINE_LAMBDA {
    const F32 factor = load(x + k, lanes);
    unrolled<kCount>([&](int i) MARQUET_INLINE_LAMBDA {
      sums[i] = fma(factor, load(columns + i * stride + k, lanes), sums[i]);
    });
  });
  unrolled<kCount>([&](int i) MARQUET_INLINE_LAMBDA { y[n + i] = reduce_add(sums[i]); });
}

void multiply_vector(const float* x, const MatrixSource& b, float* y) {
  constexpr int kStreams = 8;
  int64_t i = 0;
  if (b.depth_stride == 1) {
    for (; i + kStreams <= b.columns; i += kStreams) dot_columns<kStreams>(x, b, i, y);
    for (; i < b.columns; ++i) dot_columns<1>(x, b, i, y);
  } else {
    for (; i + kStreams <= b.depth; i += kStreams) add_scaled_rows<kStreams>(x, b, i, y);
    for (; i < b.depth; ++i) add_scaled_rows<1>(x, b, i, y);
  }
}

// c = combine(c, other)
template <class Combine>
MARQUET_INLINE void combine_rows(Rows<float> c, int64_t rows, int64_t columns, Rows<const float> other,
                                 Combine combine) {
  for (; rows > 0; --rows, c.data += c.stride, other.data += other.stride) {
    for_each_vector(columns, [&](int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
      store(c.data + n, combine(load(c.data + n, lanes), load(other.data + n, lanes)), lanes);
    });
  }
}

void add_rows(Rows<float> c, int64_t rows, int64_t columns, Rows<const float> other) {
  if (other.data != nullptr) combine_rows(c, rows, columns, other, [](F32 a, F32 b) { return a + b; });
}

void finish(Rows<float> c, int64_t rows, int64_t columns, const Epilogue& epilogue) {
  add_rows(c, rows, columns, {epilogue.bias, 0});
  add_rows(c, rows, columns, epilogue.residual);
  if (epilogue.slopes != nullptr) {
    combine_rows(c, rows, columns, {epilogue.slopes, 0},
                 [](F32 x, F32 slope) { return leaky_relu(x, slope); });
  } else if (epilogue.activation.kind != Activation::Kind::kNone) {
    const bool joined = c.stride == columns;
    with_activation(epilogue.activation, [&](auto activate) MARQUET_INLINE_LAMBDA {
      combine_rows(c, joined ? 1 : rows, joined ? rows * columns : columns, {c.data, c.stride},
                   [&](F32 x, F32) MARQUET_INLINE_LAMBDA { return activate(x); });
    });
  }
  add_rows(c, rows, columns, epilogue.late_residual);
}

void stage(Rows<const float> from, Rows<float> to, int64_t rows, int64_t columns, const float* scale,
           const float* shift, float low, float high) {
  const auto map = [&](auto function) MARQUET_INLINE_LAMBDA {
    for (; rows > 0; --rows, from.data += from.stride, to.data += to.stride) {
      for_each_vector(columns, [&](int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
        store(to.data + n, function(load(from.data + n, lanes), n, lanes), lanes);
      });
    }
  };
  if (scale == nullptr) {
    map([](F32 x, int64_t, auto) { return x; });
  } else if (shift == nullptr) {
    map([&](F32 x, int64_t n, auto lanes) { return clamp(x * load(scale + n, lanes), low, high); });
  } else {
    map([&](F32 x, int64_t n, auto lanes) {
      return clamp(fma(x, load(scale + n, lanes), load(shift + n, lanes)), low, high);
    });
  }
}

}  // namespace

MARQUET_KERNEL_TABLE(GemmKernels) = {kIsa,           kLanes,          kPanel, pack_panel,
                                     multiply_panel, multiply_vector, finish, stage};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
