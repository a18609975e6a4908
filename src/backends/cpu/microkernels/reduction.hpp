#pragma once

// Kernels that work along one axis of a matrix: along each row, or down each column.

#include <cstdint>

#include "backends/cpu/microkernels/axis_element.hpp"
#include "backends/cpu/microkernels/gemm.hpp"

namespace marquet::cpu {

// Bytes have only kMax and kMin, which give NaN if they meet one. Integers wrap around.
enum class Fold : uint8_t {
  kSum,
  kSumOfSquares,
  kSumOfMagnitudes,
  kProduct,
  kMax,
  kMin,
  kSumOfDecays,  // Of e^(x - centre), for floats that are no larger than their centre.
  kWideSum,      // Of int32, into results of int64.
};

// One result for each row, or for each column.
struct Folding {
  Fold fold = Fold::kSum;
  AnyRows x{};
  int64_t rows = 1;
  int64_t columns = 1;
  void* results = nullptr;
  bool continues = false;  // Whether to start from the results that are there.
  double divisor = 1;      // Divides each float result before it is stored, so that a whole mean is exact.
  // For kSumOfSquares of floats and kSumOfDecays: one value for each result, which is subtracted first. May
  // be null.
  const void* centres = nullptr;
  AxisElement element = AxisElement::kFloat32;
};

template <class T>
struct SoftmaxOf {
  Rows<const T> x;
  Rows<T> y;  // May be x.
  int64_t rows;
  int64_t columns;
  bool logarithm;
};
using Softmax = SoftmaxOf<float>;

// y = x / a number for each row, or for each column.
template <class T>
struct AxisDivision {
  Rows<const T> x;
  Rows<T> y;  // May be x.
  int64_t rows;
  int64_t columns;
  const T* divisors;
  bool by_row;
};

// A normalisation multiplies by the inverse of its deviation, which is faster than dividing and is off by one
// more rounding. Where the deviation is an exact root, so may the quotients be, and it divides.
__attribute__((always_inline)) constexpr bool is_exact_root(float root, float square) {
  return static_cast<double>(root) * root == square;
}

// y = (x + addend - mean) / sqrt(variance + epsilon) * scale + bias, for each row. The mean is taken as zero
// unless `centres`. Either result may be where an operand is.
template <class T>
struct RowNormalizationOf {
  Rows<const T> x;
  Rows<const T> addend;  // May be absent.
  Rows<T> sum;           // Receives x + addend, if there is an addend. May be y.
  Rows<T> y;
  int64_t rows;
  int64_t columns;
  const T* scale;  // One for each column, or null.
  const T* bias;
  T epsilon;
  bool centres;
  // Where present, these receive one number for each row.
  Rows<float> means{};
  Rows<float> inverse_deviations{};
};
using RowNormalization = RowNormalizationOf<float>;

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

template <class T>
struct NormalizationKernels {
  void (*softmax_rows)(const SoftmaxOf<T>& softmax);
  void (*softmax_columns)(const SoftmaxOf<T>& softmax);
  void (*normalize_rows)(const RowNormalizationOf<T>& normalization);
  void (*divide)(const AxisDivision<T>& division);
};

struct ReductionKernels : NormalizationKernels<float> {
  template <class T>
  const NormalizationKernels<T>& of() const {
    if constexpr (sizeof(T) == sizeof(float)) {
      return *this;
    } else {
      return doubles;
    }
  }

  NormalizationKernels<double> doubles;
  Isa isa;
  int lanes;
  void (*fold_rows)(const Folding& folding);
  void (*fold_columns)(const Folding& folding);
  void (*normalize_locally)(const LocalNormalization& normalization);
  void (*unnormalized_softmax)(const UnnormalizedSoftmax& softmax);
};

const ReductionKernels& reduction_kernels(Isa cap);

}  // namespace marquet::cpu
