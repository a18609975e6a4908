#pragma once

// The inner kernels of float matrix products. matmul/gemm.hpp has the products built from them.

#include <cstdint>

#include "backend_api/activation.hpp"
#include "backends/cpu/common/isa.hpp"

namespace marquet::cpu {

// Rows of `T` that lie `stride` elements apart, each contiguous.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t stride = 0;

  // Absent rows stay absent.
  Rows from(int64_t row, int64_t column) const {
    return {data == nullptr ? nullptr : data + row * stride + column, stride};
  }
};

// What follows a product: activation(product + bias + residual) + late_residual. Each part is optional.
struct Epilogue {
  const float* bias = nullptr;  // One for each column.
  Rows<const float> residual;   // May be the output itself.
  Activation activation;
  const float* slopes = nullptr;  // One for each column, in place of kLeakyRelu's alpha.
  Rows<const float> late_residual;

  Epilogue from(int64_t row, int64_t column) const {
    return {bias == nullptr ? nullptr : bias + column, residual.from(row, column), activation,
            slopes == nullptr ? nullptr : slopes + column, late_residual.from(row, column)};
  }
};

struct Bounds {
  float low = -__builtin_inff();
  float high = __builtin_inff();
  bool has_low = false;
  bool has_high = false;
};

// clamp(x * scale + shift), with a scale and perhaps a shift for each column. Without `scale`, x itself.
struct Affine {
  const float* scale = nullptr;
  const float* shift = nullptr;
  Bounds bounds;
};

// Six rows fill the registers at two vectors of 16, or four of 32, and leave x86 a pointer for each.
inline constexpr int kTileRows = 6;

// c = clamp(a * b + bias + addend), for one panel of b. Element (r, k) of a is a_rows[r][a_offsets[k]],
// which describes a matrix in either order and the patches of an image alike.
struct PanelProduct {
  const float* const* a_rows;
  const int64_t* a_offsets;
  const void* b;
  int64_t rows;
  int64_t depth;
  int64_t columns;       // At most GemmKernels::widest.
  const void* joined_b;  // The last panel, if the columns reach into it.
  const float* bias;
  Rows<const float> addend;
  Rows<float> c;
  Bounds bounds;
  const void* next_b;  // Fetched from memory meanwhile, if not null; as long as b.
  bool a_in_fours;     // Whether each four offsets, from the first on, are consecutive.
};

inline constexpr int kMaskBits = 64;
inline constexpr int kMostSparseVectors = 12;

// Up to kMaskBits neighbours in each row of a matrix, from data[r][offset] on.
struct Strip {
  const float* const* data;
  int64_t rows;
  int64_t offset;
  int64_t length;
};

// As PanelProduct, for a strip of a and up to kMostSparseVectors of columns, without the products of zeros.
struct SparseProduct {
  Strip a;
  const uint64_t* masks;
  const float* b;  // The strip's first row in the first panel,
  int64_t panel_stride;
  const float* last_b;  // and in the last, which may be narrower.
  int64_t columns;
  const float* bias;
  Rows<const float> addend;
  Rows<float> c;
  Bounds bounds;
  const float* next_b;
};

// Null where skipping zeros doesn't pay.
struct SparseKernels {
  // Gives each row a mask with a bit for each element that is not zero, and counts those.
  int64_t (*find_nonzeros)(const Strip& a, uint64_t* masks);
  void (*multiply)(const SparseProduct& product);
};

// c = a * b + bias for too few columns to fill vectors, which then run along the depth instead. A row of a is
// `segments` runs of `length` elements, `segment_stride` apart.
struct NarrowProduct {
  const float* const* a_rows;
  int64_t rows;
  int64_t segments;
  int64_t segment_stride;
  int64_t length;
  const float* b;  // [column][segment][length, filled with zeros to whole vectors]
  int64_t columns;
  const float* bias;
  Rows<float> c;
};

// Memory delivers half as much again to several streams as to one.
inline constexpr int kRowStreams = 4;

// c = a * b + bias + addend for a single contiguous row. Every column is summed in the same order, so equal
// columns give equal results.
struct RowProduct {
  const float* a;
  const void* b;
  int64_t depth;
  int64_t columns;
  const float* bias;
  const float* addend;
  float* c;
};

// A matrix to be packed, whose element (k, n) is data[k * depth_stride + n * column_stride].
struct MatrixSource {
  const float* data;  // May be misaligned, for packing.
  int64_t depth;
  int64_t columns;
  int64_t depth_stride;
  int64_t column_stride;
  // Source row i * interleave + j becomes packed row j * (depth / interleave) + i, which turns a filter's
  // (channel, tap) order into (tap, channel).
  int64_t interleave = 1;
};

// For a b of one kind of 16-bit floats, which the products widen in registers.
struct ShortFloatKernels {
  void (*multiply_panel)(const PanelProduct& product);
  void (*multiply_row)(const RowProduct& product);
  // Whether all the floats, which may be misaligned, are finite numbers of this kind.
  bool (*holds)(const float* numbers, int64_t count);
  // These two take whole vectors, and the first only numbers of this kind.
  void (*narrow)(const float* from, int64_t count, void* to);
  void (*widen)(const void* from, int64_t count, float* to);
};

// A packed matrix is a run of panels of `panel` columns, each stored row by row. The last one is narrower,
// filled with zeros to whole vectors, so the panel that starts at column n starts at element n * depth.
struct GemmKernels {
  Isa isa;
  int lanes;
  int panel;
  int widest;  // The columns that multiply_panel takes at the end of a matrix.
  // The values that multiply_panel reads from each float-sized word, which is what its depth counts.
  int word_values;
  void (*pack_panel)(const MatrixSource& source, float* packed);
  void (*multiply_panel)(const PanelProduct& product);
  void (*multiply_row)(const RowProduct& product);
  ShortFloatKernels float16;
  ShortFloatKernels bfloat16;
  SparseKernels sparse;
  void (*multiply_narrow)(const NarrowProduct& product);
  // y = x * b for a matrix that is not packed, and has a stride of 1 on either axis.
  void (*multiply_vector)(const float* x, const MatrixSource& b, float* y);
  // Applies an epilogue in place.
  void (*finish)(Rows<float> c, int64_t rows, int64_t columns, const Epilogue& epilogue);
  // Writes rows of `columns` values, after the map, as the words that multiply_panel reads.
  void (*stage)(Rows<const float> from, Rows<float> to, int64_t rows, int64_t columns, const Affine& affine);
};

const GemmKernels& gemm_kernels(Isa cap);

}  // namespace marquet::cpu
