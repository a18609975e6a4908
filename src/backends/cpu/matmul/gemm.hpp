#pragma once

// Float matrix products with a packed right-hand side. Nothing here allocates.
//
//   const GemmKernels& kernels = gemm_kernels(isa);
//   pack(kernels, {weights, depth, columns, depth_stride, column_stride}, storage);
//   multiply(kernels, {.a = {x, depth}, .rows = rows, .b = {storage, depth, columns}, .c = {y, columns}});

#include <cstdint>
#include <cstring>

#include "backends/cpu/microkernels/gemm.hpp"
#include "base/thread_pool.hpp"
#include "graph/constant.hpp"
#include "marquet/options.hpp"

namespace marquet::cpu {

constexpr int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t unit) { return divide_up(value, unit) * unit; }

// Keeps each thread's scratch on cache lines of its own.
inline constexpr int64_t kScratchBytes = 128;

inline constexpr int64_t kFloatBytes = sizeof(float);

struct PackedMatrix {
  const void* data = nullptr;
  int64_t depth = 0;  // At least 1.
  int64_t columns = 0;
  Encoding encoding =
      Encoding::kPlain;  // Or the 16 bits to which each float that `pack` wrote has been narrowed.

  const void* at(int64_t index) const {
    return static_cast<const std::byte*>(data) +
           index * (encoding == Encoding::kPlain ? sizeof(float) : sizeof(uint16_t));
  }
  // `first` is a multiple of the kernels' panel.
  PackedMatrix slice(int64_t first, int64_t count) const {
    return {at(first * depth), depth, count, encoding};
  }
};

inline const ShortFloatKernels& short_kernels(const GemmKernels& kernels, Encoding encoding) {
  return encoding == Encoding::kFloat16 ? kernels.float16 : kernels.bfloat16;
}

// The float32 kernels or, where that is allowed and faster, ones that multiply bfloat16. For them, `a` must
// have been through `stage`, depths count pairs of values, and `pack` allocates.
const GemmKernels& product_kernels(Isa cap, bool allows_halves, int64_t depth, int64_t columns);

// One that may be misaligned.
inline float read_weight(const float* stored) {
  float weight = 0;
  std::memcpy(&weight, reinterpret_cast<const std::byte*>(stored), sizeof weight);
  return weight;
}

// The floats that `pack` writes, which keep every bit of the weights. They are read fastest from a multiple
// of 64 bytes.
int64_t packed_size(const GemmKernels& kernels, int64_t depth, int64_t columns);
void pack(const GemmKernels& kernels, const MatrixSource& source, float* packed, Threads threads = Threads());

// Those of `threads` that packing so many weights is worth.
Threads packing_threads(int64_t weights, Threads threads);

// c = epilogue(a * b)
struct Product {
  Rows<const float> a;
  int64_t rows = 0;
  PackedMatrix b;
  Rows<float> c;
  Epilogue epilogue = {};
  int64_t a_depth_stride = 1;
  float* widened = nullptr;  // For multiply_rows, as in BlockProduct.
};

// A small product stays on the calling thread.
void multiply(const GemmKernels& kernels, const Product& product, Threads threads = Threads());

// The rest is for steps that divide a product themselves.

inline constexpr int64_t kMaxBlockRows = 512;
// With fewer rows, a block spends much of its time fetching weights.
inline constexpr int64_t kLeastBlockRows = 4 * kTileRows;
// The depth of a pass. A panel's share then stays near the core while all the rows go by.
inline constexpr int64_t kPassDepth = 512;

// That of even passes, of which none is much over `most`.
int64_t pass_depth(int64_t depth, int64_t most);

// For at most kMaxBlockRows, on the calling thread.
void multiply_rows(const GemmKernels& kernels, const Product& product);

// The part of a product that one thread does at a time. `a` is as in PanelProduct, and without offsets its
// depth has the stride `a_depth_stride`.
struct BlockProduct {
  const float* const* a_rows;
  const int64_t* a_offsets;
  int64_t a_depth_stride;
  int64_t rows;
  PackedMatrix b;
  Rows<float> c;
  Epilogue epilogue;
  float* widened = nullptr;  // Null, or scratch of widened_floats().
  int64_t a_run = 1;         // The offsets are runs of this many consecutive ones.
};
// Widening 16-bit weights in registers takes up to a third of the arithmetic's time on Intel's cores. So for
// enough rows, each panel is widened once, into this many floats. That is 0 for fewer rows.
int64_t widened_floats(const GemmKernels& kernels, int64_t rows, int64_t depth);
void multiply_block(const GemmKernels& kernels, const BlockProduct& block);

// How a product is cut into blocks, for the caches and for threads.
struct Blocking {
  int64_t rows;     // At most kMaxBlockRows.
  int64_t columns;  // Whole panels.
  int threads;
};
struct BlockingProblem {
  int64_t rows;
  int64_t columns;
  int64_t panel;
  int64_t row_bytes;     // What each row of a block adds to the data that must stay in the cache.
  int64_t weight_bytes;  // Of all of b.
  bool tall;             // Whether each block works on b first, so that there should be few rows of blocks.
  bool wide = false;     // Whether each works on a first, so that there should be few columns of them.
};
// Uses all the threads.
Blocking choose_blocking(const BlockingProblem& problem, int threads);
// For these kernels, and as many threads as it is worth. A `row_bytes` of 0 is that of a plain matrix.
Blocking choose_blocking(const GemmKernels& kernels, int64_t rows, int64_t depth, int64_t columns,
                         int threads, int64_t row_bytes = 0);

// What a product is worth in vector multiply-adds, with this many steps of the depth and vectors of columns.
double product_operations(int64_t rows, int64_t steps, int64_t vectors);

// How many of `threads` a step is worth, by the vector multiply-adds that it does.
int threads_worth(double vector_operations, int threads);

// Open for any kind but kClamp.
Bounds bounds_of(const Activation& activation);

// An epilogue in two parts: the clamp that kernels apply in registers, and what is left for `finish`.
struct SplitEpilogue {
  explicit SplitEpilogue(const Epilogue& epilogue);

  Bounds bounds;
  bool has_rest;
  Epilogue rest;
};

}  // namespace marquet::cpu
