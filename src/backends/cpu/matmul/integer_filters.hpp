#pragma once

// Integer weights, less their zero points, packed for the kernels.

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/conv/conv_shape.hpp"
#include "backends/cpu/matmul/gemm.hpp"
#include "backends/cpu/microkernels/integer_gemm.hpp"
#include "base/dims.hpp"

namespace marquet::cpu {

// Weights of one byte each. Strides count them.
struct FilterSource {
  const uint8_t* data = nullptr;
  bool is_signed = true;
  std::vector<int32_t> zero_points;  // One, or one for each filter; within the weights' range.
  int64_t filter_stride = 0;
  int64_t channel_stride = 1;
  int64_t tap_stride = 0;
  Threads threads = Threads();  // That may pack them.

  int32_t zero_point(int64_t filter) const { return zero_points[zero_points.size() == 1 ? 0 : filter]; }
};

// A patch is read in runs of neighbouring bytes, each padded to whole steps: a tap's channels, or a whole row
// of taps where that saves padding.
struct PatchRuns {
  PatchRuns(const ConvShape& shape, int unit);

  int64_t taps;   // In a run.
  int64_t count;  // In a patch.
  int64_t steps;  // In a run.
};

// What arrays with an entry for each filter have to spare, so that they can be read in vectors from anywhere.
inline constexpr int64_t kSpareLanes = 16;

struct SumRange {
  int64_t least = 0;
  int64_t most = 0;
};

struct IntegerFilters {
  const ProductForm* form = nullptr;  // Null if they are packed for no product, and can't be read back.
  int64_t steps = 0;
  std::shared_ptr<void> panels{};  // Each group's begin with a new vector.
  int lanes = 0;
  int panel = 0;
  std::vector<int32_t> extra_starts{};
  std::vector<int32_t> extra_steps{};
  std::vector<uint8_t> extra_weights{};
  std::vector<int32_t> weight_sums{};    // Of each filter, modulo 2^32.
  std::vector<int32_t> weight_totals{};  // Of each filter's magnitudes, likewise.
  int64_t largest_weight = 0;
  int64_t largest_total = 0;

  // Makes room for that many filters' sums and totals, and then enters one's.
  void reserve_sums(int64_t filters);
  void set_sums(int64_t filter, int64_t sum, int64_t total);
  // The least and the greatest sum of a filter's products with inputs from `low` <= 0 to `high` >= 0, if
  // largest_total fits 32 bits.
  SumRange range(int64_t filter, int64_t low, int64_t high) const;
  // Reads one back, less its zero point, given the shape that they were packed for.
  int32_t weight(const ConvShape& shape, int64_t filter, int64_t channel, int64_t tap) const;
};

using FilterPacker = std::function<IntegerFilters(const FilterSource&)>;

IntegerFilters pack_filters(const IntegerKernels& kernels, const ProductForm& form, const ConvShape& shape,
                            const FilterSource& source);

// For the form that will be fastest with these weights and this input, and a name for that packing.
IntegerFilters pack_fastest(const IntegerKernels& kernels, Storage input, const ConvShape& shape,
                            const FilterSource& source);
inline const char* fastest_packing_name(Storage input) {
  return size_of(input) == 1 ? "panels" : "panels for 16 bits";
}

}  // namespace marquet::cpu
