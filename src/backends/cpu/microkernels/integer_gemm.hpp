#pragma once

// The inner kernels of integer products. All are exact, modulo 2^32. matmul/integer_filters.hpp packs for
// them.

#include <cstdint>

#include "backends/cpu/microkernels/quantize.hpp"

namespace marquet::cpu {

// Where a product's bounded sums go as bytes: see IntegerCall::bounded.
struct ByteResults {
  const float* scales = nullptr;  // They can be read in whole vectors.
  const QuantParams* params = nullptr;
  int64_t columns = 0;
  Rows<uint8_t> to{};
};

// sums = initial + a * b. The depth goes by in steps of a form's `unit` elements, and step s of row r lies at
// a + a_rows[r] + a_offsets[s]. A panel of b holds, step by step, `unit` weights for each of its columns.
struct IntegerProduct {
  const uint8_t* a = nullptr;
  const int64_t* a_rows = nullptr;
  const int64_t* a_offsets = nullptr;
  int64_t rows = 0;
  int64_t steps = 0;  // At least one.
  int64_t run = 0;    // The steps come in runs of this many, which follow each other in a row's memory.
  const uint8_t* b = nullptr;
  int64_t vectors = 0;  // Of columns. All panels but the last are whole.
  const int32_t* initial = nullptr;
  // What didn't fit in b, as further steps: those of vector v are from extra_starts[v] to extra_starts[v +
  // 1].
  const int32_t* extra_starts = nullptr;
  const int32_t* extra_steps = nullptr;
  const uint8_t* extra_weights = nullptr;
  Rows<int32_t> sums{};
  ByteResults bytes{};  // In place of `sums`, if those are absent and the form `narrows`.
};

// The operands that one way to multiply takes.
struct ProductTraits {
  Storage input = Storage::kInt16;  // Of a.
  int unit = 1;
  int weight_bytes = 1;
  int rows = 1;                 // Of its tile.
  int least_weight = INT8_MIN;  // Among those of one byte.
  // Whether the products of neighbouring weights meet in 16-bit sums. In each such sum, the weights of either
  // sign must add up to 128 at most.
  bool short_sums = false;
  bool joins_steps = false;  // Whether those of an even step also take in the same two of the next.
  bool narrows = false;      // Whether it can store ByteResults.
};

struct ProductForm : ProductTraits {
  void (*multiply)(const IntegerProduct& product) = nullptr;  // Null if the instruction set has no such way.
};

// Winograd's F(4x4, 3x3) turns tiles of 6x6 inputs and 3x3 weights into 36 independent products.
inline constexpr int kWinogradSide = 6;
inline constexpr int kWinogradOutputs = 4;

// `tiles` neighbouring tiles of unsigned bytes. Each becomes a row of int16 in each of the 36 matrices.
struct WinogradInputs {
  const uint8_t* pixels;
  int64_t row_stride;
  int64_t channels;
  int64_t tiles;
  Rows<int16_t> to;  // Written in whole vectors.
  int64_t matrix_stride;
};

// One panel of filters, with `steps` for each tap. It becomes the six wide panels of one row of the tile.
struct WinogradFilters {
  const uint8_t* panel;
  int weight_bytes;
  int64_t steps;
  int64_t vectors;
  int row;
  int16_t* to;
  int64_t matrix_stride;
};

// The 36 products of neighbouring tiles, which become four rows of sums. Those must lie within 2^25 of zero
// before `initial` is added.
struct WinogradOutputs {
  Rows<const int32_t> products;
  int64_t matrix_stride;
  int64_t tiles;
  int64_t vectors;
  const int32_t* initial;
  Rows<int32_t> sums;
  int64_t row_stride;
};

struct IntegerKernels {
  Isa isa;
  int lanes;
  int panel;
  ProductForm wide;   // 16 bits by 16.
  ProductForm mixed;  // 16 bits by 8.
  ProductForm bytes;  // 8 bits by 8.
  ProductForm pairs;  // The same for weights that are too large to join steps, if `bytes` does.
  // Packs a row-major matrix of bytes, less its zero point, for the wide form, and sums each column.
  void (*pack_wide)(Rows<const uint8_t> b, Storage storage, int32_t zero_point, Extent extent,
                    uint8_t* packed, int32_t* weight_sums);
  // The same for a form of four bytes to a step. Gives up, and returns false, if a weight then lies outside
  // [least, most].
  bool (*pack_bytes)(Rows<const uint8_t> b, Storage storage, int32_t zero_point, Extent extent, int32_t least,
                     int32_t most, uint8_t* packed, int32_t* weight_sums);
  void (*transform_inputs)(const WinogradInputs& inputs);
  void (*transform_filters)(const WinogradFilters& filters);
  void (*transform_outputs)(const WinogradOutputs& outputs);
};

const IntegerKernels& integer_gemm_kernels(Isa cap);

}  // namespace marquet::cpu
