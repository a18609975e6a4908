#pragma once

// Products of a few rows with the constant int8 weights of a recurrent layer's gates.

#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/common/lowering.hpp"
#include "backends/cpu/matmul/integer_filters.hpp"

namespace marquet::cpu {

// Some gates' weights for one vector, as one matrix with each gate padded to `padded` columns.
class GateProduct {
 public:
  static constexpr int64_t kMostRows = 24;

  // The first gate may be kNone, if there are others.
  GateProduct(Lowering& lowering, const IntegerKernels& kernels, const std::vector<ValueId>& gates,
              int64_t padded);

  std::span<int32_t> bias() { return initial_; }
  int64_t depth() const { return depth_; }
  int64_t width() const { return std::ssize(initial_); }
  // The words of a row of centred inputs.
  int64_t row_words() const { return filters_->steps; }
  bool fits_32_bits() const;

  template <class T>
  void centre(const T* stored, int32_t zero_point, int32_t* row) const {
    auto* halves = reinterpret_cast<int16_t*>(row);
    for (int64_t i = 0; i < depth_; ++i) halves[i] = static_cast<int16_t>(stored[i] - zero_point);
  }

  void multiply(const int32_t* rows, int64_t count, int32_t* sums) const;

 private:
  const IntegerKernels& kernels_;
  int64_t depth_;
  std::vector<int32_t> initial_;
  std::shared_ptr<const IntegerFilters> filters_;
  std::vector<int64_t> offsets_;
};

// TFLite's dynamic range, for one gate: a row of floats is quantised, and multiplied as integers.
class DynamicGateProduct {
 public:
  // Of the depth and the columns, since a row and its sums lie on the stack.
  static constexpr int64_t kLargestSize = 4096;

  DynamicGateProduct(Lowering& lowering, const Target& target, ValueId weights, bool symmetric);

  // sums += row * weights
  void add(const float* row, float* sums) const;

 private:
  const QuantizeKernels& kernels_;
  int64_t columns_;
  GateProduct product_;
  float scale_;
  bool symmetric_;
};

}  // namespace marquet::cpu
