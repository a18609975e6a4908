#pragma once

// Kernels that work along one axis of a matrix: along each row, or down each column.

#include <cstdint>

#include "backends/cpu/microkernels/gemm.hpp"

namespace marquet::cpu {

// kMax and kMin give NaN if they meet one.
enum class Fold : uint8_t { kSum, kSumOfSquares, kSumOfMagnitudes, kProduct, kMax, kMin };

// One result for each row, or for each column.
struct Folding {
  Fold fold = Fold::kSum;
  Rows<const float> x{};
  int64_t rows = 1;
  int64_t columns = 1;
  float* results = nullptr;
  bool continues = false;  // Whether to start from the results that are there.
  float divisor = 1;       // Divides each result before it is stored, so that a whole mean is exact.
  // For kSumOfSquares: one value for each result, which is subtracted first. May be null.
  const float* centres = nullptr;
};

// The index of the extreme in each row, or in each column. NaN is the largest value.
struct Search {
  Rows<const float> x;
  int64_t rows;
  int64_t columns;  // Both are below 2^31.
  bool smallest;
  bool last;  // Among equals.
  int64_t* results;
};

struct Softmax {
  Rows<const float> x;
  Rows<float> y;  // May be x.
  int64_t rows;
  int64_t columns;
  bool logarithm;
};

// A normalisation multiplies by the inverse of its deviation, which is faster than dividing and is off by one
// more rounding. Where the deviation is an exact root, so may the quotients be, and it divides.
__attribute__((always_inline)) constexpr bool is_exact_root(float root, float square) {
  return static_cast<double>(root) * root == square;
}

// y = (x + addend - mean) / sqrt(variance + epsilon) * scale + bias, for each row. The mean is taken as zero
// unless `centres`. Either result may be where an operand is.
struct RowNormalization {
  Rows<const float> x;
  Rows<const float> addend;  // May be absent.
  Rows<float> sum;           // Receives x + addend, if there is an addend. May be y.
  Rows<float> y;
  int64_t rows;
  int64_t columns;
  const float* scale;  // One for each column, or null.
  const float* bias;
  float epsilon;
  bool centres;
};

// y = x / (bias + alpha * the sum of the squares of `size` neighbours in the row) ^ beta
struct LocalNormalization {
  Rows<const float> x;
  Rows<float> y;  // May be x.
  int64_t rows;
  int64_t columns;
  int64_t size;
  float alpha;
  float beta;
  float bias;      // Positive.
  float* squares;  // Room for columns + size.
};

// Part of a softmax, without its division: turns scores into e^(scale * score + mask - the row's peak), in
// place. Only those of a row from its `first` up to its `end` are touched.
struct UnnormalizedSoftmax {
  Rows<float> scores;
  Rows<const float> mask;  // May be absent.
  int64_t rows;
  const int64_t* firsts;
  const int64_t* ends;
  float scale;
  float* peaks;  // Each row's largest so far, which is raised to the largest here.
  float* sums;   // Receives each row's, which is 0 if all its scores are minus infinity.
};

struct ReductionKernels {
  Isa isa;
  int lanes;
  void (*fold_rows)(const Folding& folding);
  void (*fold_columns)(const Folding& folding);
  void (*search_rows)(const Search& search);
  void (*search_columns)(const Search& search);
  void (*softmax_rows)(const Softmax& softmax);
  void (*softmax_columns)(const Softmax& softmax);
  void (*normalize_rows)(const RowNormalization& normalization);
  void (*normalize_locally)(const LocalNormalization& normalization);
  void (*unnormalized_softmax)(const UnnormalizedSoftmax& softmax);
};

const ReductionKernels& reduction_kernels(Isa cap);

}  // namespace marquet::cpu
