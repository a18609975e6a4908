#pragma once

// Integer matrix products with a packed right-hand side, for MatMul and Conv alike. Nothing here allocates.

#include "backends/cpu/common/quantized_epilogue.hpp"
#include "backends/cpu/matmul/integer_filters.hpp"

namespace marquet::cpu {

// With any zero point, this many quantisation steps fit 16 bits.
inline constexpr int kMostBoundedSteps = 32000;

// The numbers of one run, and what turns its sums into results while they are in the cache. A convolution's
// rows are pixels, and its columns filters. Lists have an entry for each column, and kSpareLanes more.
struct IntegerCall {
  const QuantizeKernels* kernels = nullptr;
  const GemmKernels* floats = nullptr;
  const int32_t* initial = nullptr;
  const float* scales = nullptr;  // Null for int32 results.
  const float* shifts = nullptr;
  // The results are bytes, the shifts are zero, and no sum times its scale is further from zero than
  // kMostBoundedSteps. Kernels can then narrow sums in their registers: see microkernels/simd_requantize.hpp.
  bool bounded = false;
  // The input's zero point, which is what padding holds. The scale is 1 unless it is known only at run time.
  RowQuantParams input;
  // If set, `input` comes out of the sums here, rather than being part of `initial` and `scales`.
  const int32_t* weight_sums = nullptr;
  const RowQuantParams* input_by_row = nullptr;  // In place of `input`.

  const QuantizedEpilogue* quantized = nullptr;
  Rows<const uint8_t> quantized_residual;
  Epilogue epilogue;  // For a float32 result. Its bias is among the shifts.
  Rows<uint8_t> output;

  void finish(Rows<const int32_t> sums, int64_t row, int64_t column, Extent extent) const;
};

// Some rows by some columns of an IntegerProduct.
struct IntegerBlock {
  const uint8_t* a;
  const int64_t* a_rows;
  const int64_t* a_offsets;
  int64_t run;
  const IntegerFilters& filters;
  const uint8_t* panels;  // Theirs, or those that this run packed.
  int64_t first_vector;   // In the panels. It starts one.
  int64_t first_row;      // In the call.
  int64_t first_column;
  Extent extent;
};
void multiply_block(const IntegerKernels& kernels, const IntegerCall& call, const IntegerBlock& block);

// Takes the input's zero point, as the form multiplies it, out of the initial sums.
void cancel_zero_point(int32_t zero_point, const int32_t* weight_sums, std::span<int32_t> initial);

// TFLite's dynamic range, in which a step quantises its float32 input.
enum class DynamicRange : uint8_t { kNone, kSymmetric, kAsymmetric };

// Stores all the rows densely as int8, with one scale and zero point that fit them.
RowQuantParams quantize_rows(const QuantizeKernels& kernels, DynamicRange range, Rows<const float> from,
                             Extent extent, uint8_t* to);

}  // namespace marquet::cpu
