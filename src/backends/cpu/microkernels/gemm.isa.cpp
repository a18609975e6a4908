#include "backends/cpu/microkernels/gemm.hpp"

#include "backends/cpu/microkernels/panel_product.hpp"
#include "backends/cpu/microkernels/simd_float16.hpp"
#include "backends/cpu/microkernels/simd_math.hpp"
#include "backends/cpu/microkernels/sparse_product.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

// The panel that starts at column `first`.
template <class Weight, int kVectors>
void multiply_row_by_panel(const RowProduct& product, int64_t first) {
  F32 sums[kVectors] = {};
  const Weight* b = static_cast<const Weight*>(product.b) + first * product.depth;
  for (int64_t k = 0; k < product.depth; ++k, b += kVectors * kLanes) {
    const F32 element = splat(product.a[k]);
    unrolled<kVectors>([&](int v)
                           MARQUET_INLINE_LAMBDA { sums[v] = fma(element, load(b + v * kLanes), sums[v]); });
  }
  unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
    const int64_t n = first + v * kLanes;
    const Tail lanes(product.columns - n < kLanes ? product.columns - n : kLanes);
    if (product.bias != nullptr) sums[v] += load(product.bias + n, lanes);
    if (product.addend != nullptr) sums[v] += load(product.addend + n, lanes);
    store(product.c + n, sums[v], lanes);
  });
}

template <class Weight>
void multiply_row(const RowProduct& product) {
  const int64_t stream_columns = product.columns / (kRowStreams * kPanel) * kPanel;
  const int64_t stream_weights = stream_columns * product.depth;
  const auto* b = static_cast<const Weight*>(product.b);
  for (int64_t first = 0; first < stream_columns; first += kPanel) {
    F32 sums[kRowStreams * kPanelVectors] = {};
    for (int64_t k = 0; k < product.depth; ++k, b += kPanel) {
      const F32 element = splat(product.a[k]);
      unrolled<kRowStreams * kPanelVectors>([&](int i) MARQUET_INLINE_LAMBDA {
        sums[i] =
            fma(element, load(b + i / kPanelVectors * stream_weights + i % kPanelVectors * kLanes), sums[i]);
      });
    }
    unrolled<kRowStreams * kPanelVectors>([&](int i) MARQUET_INLINE_LAMBDA {
      const int64_t n = first + i / kPanelVectors * stream_columns + i % kPanelVectors * kLanes;
      if (product.bias != nullptr) sums[i] += load(product.bias + n);
      if (product.addend != nullptr) sums[i] += load(product.addend + n);
      store(product.c + n, sums[i]);
    });
  }
  for (int64_t first = kRowStreams * stream_columns; first < product.columns; first += kPanel) {
    with_constant<kPanelVectors>((product.columns - first + kLanes - 1) / kLanes, [&](auto vectors) {
      multiply_row_by_panel<Weight, decltype(vectors)::value>(product, first);
    });
  }
}

template <class Short>
bool holds_all(const float* numbers, int64_t count) {
  I32 lost{};
  for_each_vector(count, [&](int64_t i, auto lanes)
                             MARQUET_INLINE_LAMBDA { lost |= Short::lost(load(numbers + i, lanes)); });
  return reduce_max(abs(to_float(lost))) == 0;
}

template <class Short>
void narrow_all(const float* from, int64_t count, void* to) {
  using Shorts = Vector<uint16_t, sizeof(F32) / 2>;
  for (int64_t i = 0; i < count; i += kLanes)
    store_as(static_cast<Short*>(to) + i, __builtin_convertvector(Short::bits_of(load(from + i)), Shorts));
}

template <class Short>
void widen_all(const void* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += kLanes) store(to + i, load(static_cast<const Short*>(from) + i));
}

template <class Short>
constexpr ShortFloatKernels kShortKernels{.multiply_panel = multiply_panel<FloatAccumulator, Short>,
                                          .multiply_row = multiply_row<Short>,
                                          .holds = holds_all<Short>,
                                          .narrow = narrow_all<Short>,
                                          .widen = widen_all<Short>};

// The last tile repeats the last row as often as it needs to.
template <int kColumns>
void multiply_narrow_tiles(const NarrowProduct& product, int64_t column) {
  const int64_t padded = (product.length + kLanes - 1) & -kLanes;
  const int64_t column_stride = product.segments * padded;
  for (int64_t row = 0; row < product.rows; row += kTileRows) {
    const auto row_at = [&](int r) { return row + r < product.rows ? row + r : product.rows - 1; };
    const float* a[kTileRows];
    F32 sums[kTileRows][kColumns];
    unrolled<kTileRows>([&](int r) MARQUET_INLINE_LAMBDA {
      a[r] = product.a_rows[row_at(r)];
      unrolled<kColumns>([&](int n) MARQUET_INLINE_LAMBDA { sums[r][n] = F32{}; });
    });
    const float* b = product.b + column * column_stride;
    for (int64_t segment = 0; segment < product.segments; ++segment, b += padded) {
      const int64_t start = segment * product.segment_stride;
      for_each_vector(product.length, [&](int64_t k, auto lanes) MARQUET_INLINE_LAMBDA {
        F32 weights[kColumns];
        unrolled<kColumns>([&](int n)
                               MARQUET_INLINE_LAMBDA { weights[n] = load(b + n * column_stride + k); });
        unrolled<kTileRows>([&](int r) MARQUET_INLINE_LAMBDA {
          const F32 values = load(a[r] + start + k, lanes);
          unrolled<kColumns>([&](int n)
                                 MARQUET_INLINE_LAMBDA { accumulate(sums[r][n], values, weights[n]); });
        });
      });
    }
    unrolled<kColumns>([&](int n) MARQUET_INLINE_LAMBDA {
      const float bias = product.bias == nullptr ? 0 : product.bias[column + n];
      unrolled<kTileRows>([&](int r) MARQUET_INLINE_LAMBDA {
        product.c.data[row_at(r) * product.c.stride + column + n] = reduce_add(sums[r][n]) + bias;
      });
    });
  }
}

void multiply_narrow(const NarrowProduct& product) {
  int64_t column = 0;
  for (; column + 2 <= product.columns; column += 2) multiply_narrow_tiles<2>(product, column);
  if (column < product.columns) multiply_narrow_tiles<1>(product, column);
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

// Packs row k from column `first` on, one element at a time.
MARQUET_INLINE void gather_columns(const MatrixSource& source, int64_t k, int64_t first, float* row) {
  store(row + ((source.columns - 1) & -kLanes), F32{});
  for (int64_t n = first; n < source.columns; ++n)
    row[n] = load_as<float>(source.data + k * source.depth_stride + n * source.column_stride);
}

void pack_panel(const MatrixSource& source, float* packed) {
  const int64_t width = (source.columns + kLanes - 1) / kLanes * kLanes;
  PackedRows rows(source, packed, width);
  int64_t k = 0;
  if (source.column_stride == 1) {
    for (; k < source.depth; ++k) {
      const float* from = source.data + k * source.depth_stride;
      float* to = rows.next();
      int64_t n = 0;
      for (; n + kLanes <= source.columns; n += kLanes) store(to + n, load(from + n));
      if (n < source.columns) gather_columns(source, k, n, to);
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
  for (; k < source.depth; ++k) gather_columns(source, k, 0, rows.next());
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

// For a multiple of kSeveral rows, which may all be the same one.
void activate_in_step(Rows<float> c, int64_t rows, int64_t columns, const Activation& activation) {
  with_activation(activation, [&](auto function) MARQUET_INLINE_LAMBDA {
    for (; rows > 0; rows -= kSeveral, c.data += kSeveral * c.stride) {
      for_each_vector(columns, [&](int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
        Several x;
        unrolled<kSeveral>(
            [&](int r) MARQUET_INLINE_LAMBDA { x.parts[r] = load(c.data + r * c.stride + n, lanes); });
        x = function(x);
        unrolled<kSeveral>(
            [&](int r) MARQUET_INLINE_LAMBDA { store(c.data + r * c.stride + n, x.parts[r], lanes); });
      });
    }
  });
}

void activate(Rows<float> c, int64_t rows, int64_t columns, const Activation& activation) {
  if (c.stride == columns) {
    columns *= rows;
    rows = 1;
  }
  const int64_t grouped = rows & -kSeveral;
  if (grouped > 0) activate_in_step(c, grouped, columns, activation);
  // A row that is left over is cut into several, with a rest that is too short for that.
  const int64_t piece = columns / kSeveral & -kLanes;
  for (int64_t r = grouped; r < rows; ++r) {
    float* row = c.data + r * c.stride;
    if (piece > 0) activate_in_step({row, piece}, kSeveral, piece, activation);
    if (columns > kSeveral * piece) {
      activate_in_step({row + kSeveral * piece, 0}, kSeveral, columns - kSeveral * piece, activation);
    }
  }
}

void finish(Rows<float> c, int64_t rows, int64_t columns, const Epilogue& epilogue) {
  add_rows(c, rows, columns, {epilogue.bias, 0});
  add_rows(c, rows, columns, epilogue.residual);
  if (epilogue.slopes != nullptr) {
    combine_rows(c, rows, columns, {epilogue.slopes, 0},
                 [](F32 x, F32 slope) { return leaky_relu(x, slope); });
  } else if (epilogue.activation.kind != Activation::Kind::kNone) {
    activate(c, rows, columns, epilogue.activation);
  }
  add_rows(c, rows, columns, epilogue.late_residual);
}

void stage(Rows<const float> from, Rows<float> to, int64_t rows, int64_t columns, const Affine& affine) {
  with_affine(affine, [&](auto read) MARQUET_INLINE_LAMBDA {
    for (; rows > 0; --rows, from.data += from.stride, to.data += to.stride) {
      for_each_vector(columns, [&](int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
        store(to.data + n, read(from.data, n, lanes), lanes);
      });
    }
  });
}

}  // namespace

MARQUET_KERNEL_TABLE(GemmKernels) = {.isa = kIsa,
                                     .lanes = kLanes,
                                     .panel = kPanel,
                                     .widest = kWidestVectors * kLanes,
                                     .word_values = 1,
                                     .pack_panel = pack_panel,
                                     .multiply_panel = multiply_panel<FloatAccumulator>,
                                     .multiply_row = multiply_row<float>,
                                     .float16 = kShortKernels<Float16>,
                                     .bfloat16 = kShortKernels<Bfloat16>,
                                     .sparse = kSparseKernels,
                                     .multiply_narrow = multiply_narrow,
                                     .multiply_vector = multiply_vector,
                                     .finish = finish,
                                     .stage = stage};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
