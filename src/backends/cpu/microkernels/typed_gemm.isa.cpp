#include "backends/cpu/microkernels/typed_gemm.hpp"

#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

template <class T, int kBytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kBytes)));
};
template <class T>
using Full = typename VectorOf<T, sizeof(F32)>::Type;
template <class T>
using Narrow = typename VectorOf<T, 16>::Type;
template <class T>
constexpr int kLanesOf = sizeof(F32) / sizeof(T);

// Subtracting zero keeps the sign of a zero, so it compiles to a broadcast alone.
template <class V, class T>
MARQUET_INLINE V repeated(T value) {
  return value - V{};
}

template <class V>
MARQUET_INLINE void add_product(V& sum, V a, V b) {
  sum += a * b;
}
MARQUET_INLINE void add_product(F32& sum, F32 a, F32 b) { sum = fma(a, b, sum); }
MARQUET_INLINE void add_product(Full<double>& sum, Full<double> a, Full<double> b) {
#if defined(__AVX512F__)
  sum = _mm512_fmadd_pd(a, b, sum);
#elif defined(__AVX2__)
  sum = _mm256_fmadd_pd(a, b, sum);
#elif defined(__aarch64__)
  sum = vfmaq_f64(sum, a, b);
#else
  sum += a * b;
#endif
}

template <class T>
MARQUET_INLINE const T* element(const Matrices& x, int64_t matrix, int64_t row, int64_t column) {
  return static_cast<const T*>(x.data) + matrix * x.matrix + row * x.row + column * x.column;
}

// Stores a vector or a scalar of sums, with their addends.
template <class T, class V>
MARQUET_INLINE void put(const TypedProduct& p, int64_t matrix, int64_t row, int64_t column, V sum) {
  if (p.addend.data != nullptr) {
    const T* addend = element<T>(p.addend, matrix, row, column);
    sum += p.addend.column == 0 ? repeated<V>(*addend) : load_as<V>(addend);
  }
  store_as(static_cast<T*>(p.c) + matrix * p.c_matrix + row * p.c_row + column, sum);
}

// The columns from `first` on, in as many strips of kCount vectors or scalars as fit. Returns the next
// column. A kDepth of 0 stands for any.
template <class T, class V, int kCount, int kDepth = 0>
__attribute__((noinline)) int64_t multiply_strips(const TypedProduct& given, int64_t first) {
  constexpr int64_t kEach = sizeof(V) / sizeof(T);  // NOLINT(bugprone-sizeof-expression): V may be T.
  const TypedProduct p = given;
  const int64_t end = p.columns - (p.columns - first) % (kCount * kEach);
  for (int64_t matrix = 0; matrix < p.count; ++matrix) {
    for (int64_t n = first; n < end; n += kCount * kEach) {
      const T* b = element<T>(p.b, matrix, 0, n);
      for (int64_t row = 0; row < p.rows; ++row) {
        const T* a = element<T>(p.a, matrix, row, 0);
        V sums[kCount] = {};
        const auto step = [&](int64_t k) MARQUET_INLINE_LAMBDA {
          const V factor = repeated<V>(a[k * p.a.column]);
          unrolled<kCount>([&](int v) MARQUET_INLINE_LAMBDA {
            add_product(sums[v], factor, load_as<V>(b + k * p.b.row + v * kEach));
          });
        };
        if constexpr (kDepth > 0) {
          unrolled<kDepth>(step);
        } else {
          for (int64_t k = 0; k < p.depth; ++k) step(k);
        }
        unrolled<kCount>([&](int v)
                             MARQUET_INLINE_LAMBDA { put<T>(p, matrix, row, n + v * kEach, sums[v]); });
      }
    }
  }
  return end;
}

// Geometry's matrices of floats are so short that a loop over their depth would take most of the time.
template <class T, class V>
int64_t multiply_narrow_strips(const TypedProduct& product, int64_t first) {
  if constexpr (__is_same(T, float)) {
    if (product.depth == 2) return multiply_strips<T, V, 1, 2>(product, first);
    if (product.depth == 3) return multiply_strips<T, V, 1, 3>(product, first);
    if (product.depth == 4) return multiply_strips<T, V, 1, 4>(product, first);
  }
  return multiply_strips<T, V, 1>(product, first);
}

// For factors that are both contiguous along the depth.
template <class T>
void multiply_dots(const TypedProduct& given) {
  constexpr int kEach = kLanesOf<T>;
  constexpr int kSums = 4;
  const TypedProduct p = given;
  for (int64_t matrix = 0; matrix < p.count; ++matrix) {
    for (int64_t n = 0; n < p.columns; ++n) {
      const T* b = element<T>(p.b, matrix, 0, n);
      for (int64_t row = 0; row < p.rows; ++row) {
        const T* a = element<T>(p.a, matrix, row, 0);
        Full<T> sums[kSums] = {};
        int64_t k = 0;
        const auto step = [&](int v) MARQUET_INLINE_LAMBDA {
          add_product(sums[v], load_as<Full<T>>(a + k), load_as<Full<T>>(b + k));
          k += kEach;
        };
        while (k + kSums * kEach <= p.depth) unrolled<kSums>(step);
        while (k + kEach <= p.depth) step(0);
        const Full<T> lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        T sum = 0;
        unrolled<kEach / 2>([&](int i) MARQUET_INLINE_LAMBDA { sum += lanes[i] + lanes[i + kEach / 2]; });
        for (; k < p.depth; ++k) sum += a[k] * b[k];
        put<T>(p, matrix, row, n, sum);
      }
    }
  }
}

template <class T>
void multiply_unpacked(const TypedProduct& p) {
  constexpr int kStripVectors = 4;
  if (p.a.column == 1 && p.b.row == 1 && p.depth >= kLanesOf<T> && p.depth > 4) return multiply_dots<T>(p);
  int64_t n = 0;
  if (p.b.column == 1) {
    if (p.columns >= kStripVectors * kLanesOf<T>) n = multiply_strips<T, Full<T>, kStripVectors>(p, n);
    if (p.columns - n >= kLanesOf<T>) n = multiply_strips<T, Full<T>, 1>(p, n);
    if constexpr (sizeof(F32) > sizeof(Narrow<T>) && sizeof(T) == sizeof(float)) {
      if (p.columns - n >= 4) n = multiply_narrow_strips<T, Narrow<T>>(p, n);
    }
  }
  if (n < p.columns) multiply_narrow_strips<T, T>(p, n);
}

template <class T>
void pack_panel(const Matrices& b, int64_t depth, int64_t columns, void* packed) {
  constexpr int kEach = kLanesOf<T>;
  const int64_t width = (columns + kEach - 1) & -kEach;
  const int64_t whole = b.column == 1 ? columns & -kEach : 0;
  const Matrices source = b;
  T* to = static_cast<T*>(packed);
  for (int64_t k = 0; k < depth; ++k, to += width) {
    const T* from = element<T>(source, 0, k, 0);
    for (int64_t n = 0; n < whole; n += kEach) store_as(to + n, load_as<Full<T>>(from + n));
    if (columns < width) store_as(to + width - kEach, Full<T>{});
    for (int64_t n = whole; n < columns; ++n) to[n] = load_as<T>(from + n * source.column);
  }
}

// Each row of the sums is a panel wide.
template <class T>
__attribute__((noinline)) void put_tile(const TypedProduct& given, int64_t first_row, int64_t rows,
                                        const T* sums) {
  constexpr int kEach = kLanesOf<T>;
  const TypedProduct p = given;
  for (int64_t row = first_row; row < first_row + rows; ++row, sums += kPanelVectors * kEach) {
    int64_t n = 0;
    for (; n + kEach <= p.columns; n += kEach) put<T>(p, 0, row, n, load_as<Full<T>>(sums + n));
    for (; n < p.columns; ++n) put<T>(p, 0, row, n, sums[n]);
  }
}

// One tile of a product whose b is one panel. It repeats the last row as often as it needs to.
template <class T, int kRows, int kVectors>
__attribute__((noinline)) void multiply_tile(const TypedProduct& p, int64_t first_row) {
  constexpr int kEach = kLanesOf<T>;
  const T* a[kRows];
  Full<T> sums[kRows][kVectors];
  unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
    a[r] = element<T>(p.a, 0, at_most(first_row + r, p.rows - 1), 0);
    unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { sums[r][v] = Full<T>{}; });
  });
  const T* b = static_cast<const T*>(p.b.data);
  const T* const end = b + p.depth * kVectors * kEach;
  const int64_t step = p.a.column;
  int64_t k = 0;
  do {
    Full<T> weights[kVectors];
    unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { weights[v] = load_as<Full<T>>(b + v * kEach); });
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      const auto factor = repeated<Full<T>>(a[r][k]);
      unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { add_product(sums[r][v], factor, weights[v]); });
    });
    k += step;
  } while ((b += kVectors * kEach) != end);
  const bool is_plain =
      p.addend.data == nullptr && p.columns == kVectors * kEach && first_row + kRows <= p.rows;
  T tile[kRows * kPanelVectors * kEach];
  const int64_t stride = is_plain ? p.c_row : kPanelVectors * kEach;
  T* const to = is_plain ? static_cast<T*>(p.c) + first_row * stride : tile;
  unrolled<kRows * kVectors>([&](int i) MARQUET_INLINE_LAMBDA {
    store_as(to + i / kVectors * stride + i % kVectors * kEach, sums[i / kVectors][i % kVectors]);
  });
  if (!is_plain) put_tile(p, first_row, at_most(p.rows - first_row, kRows), tile);
}

template <class T>
void multiply_packed(const TypedProduct& product) {
  constexpr int kEach = kLanesOf<T>;
  // A product of integers needs registers of its own, and for 64 bits several.
  constexpr int kRows = __is_same(T, double) ? kTileRows : sizeof(T) == 4 ? 4 : 3;
  // A pass's share of a panel stays in the first cache.
  constexpr int64_t kDepth = 256;
  const int64_t pass = product.rows <= kRows ? product.depth : kDepth;
  for (int64_t k = 0; k < product.depth; k += pass) {
    for (int64_t n = 0; n < product.columns; n += kPanelVectors * kEach) {
      TypedProduct part = product;
      part.depth = at_most(product.depth - k, pass);
      part.columns = at_most(product.columns - n, kPanelVectors * kEach);
      const int64_t vectors = (part.columns + kEach - 1) / kEach;
      part.a.data = element<T>(product.a, 0, 0, k);
      part.b.data = static_cast<const T*>(product.b.data) + n * product.depth + k * vectors * kEach;
      part.c = static_cast<T*>(product.c) + n;
      if (k > 0) {
        part.addend = {.data = part.c, .row = part.c_row, .column = 1};
      } else if (part.addend.data != nullptr) {
        part.addend.data = element<T>(product.addend, 0, 0, n);
      }
      with_constant<kPanelVectors>(vectors, [&]<int kVectors>(Constant<kVectors>) MARQUET_INLINE_LAMBDA {
        int64_t row = 0;
        for (; row + 1 < part.rows; row += kRows) multiply_tile<T, kRows, kVectors>(part, row);
        if (row < part.rows) multiply_tile<T, 1, kVectors>(part, row);
      });
    }
  }
}

template <class T>
constexpr TypedKernels kTyped{.lanes = kLanesOf<T>,
                              .panel = kPanelVectors * kLanesOf<T>,
                              .multiply_unpacked = multiply_unpacked<T>,
                              .pack_panel = pack_panel<T>,
                              .multiply_packed = multiply_packed<T>};

}  // namespace

MARQUET_KERNEL_TABLE(TypedGemmKernels) = {.isa = kIsa,
                                          .float32 = {.lanes = kLanes,
                                                      .panel = kPanel,
                                                      .multiply_unpacked = multiply_unpacked<float>,
                                                      .pack_panel = nullptr,
                                                      .multiply_packed = nullptr},
                                          .float64 = kTyped<double>,
                                          .int32 = kTyped<uint32_t>,
                                          .int64 = kTyped<uint64_t>};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
