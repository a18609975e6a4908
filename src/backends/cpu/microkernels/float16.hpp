#pragma once

// Kernels that compute in float16, for the sets that can. See docs/float16.md.

#include "backends/cpu/microkernels/depthwise.hpp"
#include "backends/cpu/microkernels/element.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/sampling.hpp"

namespace marquet::cpu {

inline constexpr int64_t kHalfLanes = 8;
inline constexpr int64_t kHalfPanel = 4 * kHalfLanes;
// The error of a sum grows with the root of its length, so a longer one is added up from sums of this length.
inline constexpr int64_t kLongestHalfSum = 128;

// Neighbours in a row of a product's left side.
struct DepthSegment {
  int64_t offset;
  int32_t length;
  bool ends_sum;  // Whether the sum is added to the result after it. The last one does.
};

// a * b. A row of a is its segments, counted from a_rows[r] + a_offset.
//
// b is a run of panels of kHalfPanel columns, each stored row by row, and the last has as few whole vectors
// as it can. A last vector holds the last kHalfLanes columns of its panel, and so may repeat some, so that no
// result is stored in parts. Only a panel of fewer columns than that is filled with zeros.
struct HalfProduct {
  const Half* const* a_rows;
  int64_t a_offset = 0;
  int64_t rows;
  const DepthSegment* segments;
  int64_t depth;
  const Half* b;
  int64_t columns;
};

// As Epilogue, for a result of halves.
struct HalfEpilogue {
  const float* bias = nullptr;
  Rows<const Half> residual{};
  Activation activation{};
  const float* slopes = nullptr;
  Rows<const Half> late_residual{};

  HalfEpilogue from(int64_t row, int64_t column) const {
    return {bias == nullptr ? nullptr : bias + column, residual.from(row, column), activation,
            slopes == nullptr ? nullptr : slopes + column, late_residual.from(row, column)};
  }
};

// Where sums go: c = sums + bias + addend. Both are optional, and the addend may be c.
template <class T>
struct SumTarget {
  Rows<T> c{};
  const float* bias = nullptr;
  Rows<const T> addend{};
};

// Winograd's F(2x2, 3x3) makes a tile of outputs from a patch of inputs, with a product at each point.
inline constexpr int kHalfTile = 2;
inline constexpr int kHalfPatch = 4;
inline constexpr int kHalfPoints = kHalfPatch * kHalfPatch;

// Transforms the patches of a row of tiles.
struct HalfPatches {
  Rows<const Half> pixels;  // The rows of a dense, padded image.
  int64_t channels;         // At least a vector.
  int64_t tiles;
  Rows<Half> points;  // For each tile: [point][channel].
};

// Makes the outputs of a row of tiles, for one panel of filters, and clamps them.
struct HalfTiles {
  Rows<const Half> sums;  // For each tile: [point][kHalfPanel].
  int64_t pixels;
  int64_t filters;
  // They have one bias and the same strides. If the image has no lower row, both are the upper one.
  SumTarget<Half> upper{};
  SumTarget<Half> lower{};
  Bounds bounds{};
};

// As a Folding that sums, which it does in float32.
struct HalfSums {
  Rows<const Half> x{};
  int64_t rows = 1;
  int64_t columns = 1;
  float* results = nullptr;
  bool continues = false;
  float divisor = 1;
};

struct Float16Kernels {
  Isa isa;
  // The first also clamps. The second adds up the sums of kLongestHalfSum terms in float32.
  void (*multiply)(const HalfProduct& product, const SumTarget<Half>& target, const Bounds& bounds);
  void (*multiply_to_floats)(const HalfProduct& product, const SumTarget<float>& target);
  void (*transform_patches)(const HalfPatches& patches);
  void (*transform_tiles)(const HalfTiles& tiles);
  void (*convolve_depthwise_row)(const DepthwiseRow<Half>& row);

  void (*widen)(Rows<const Half> sums, int64_t rows, int64_t columns, const SumTarget<float>& target);
  // These write rows of halves after the map.
  void (*stage_floats)(Rows<const float> from, Rows<Half> to, int64_t rows, int64_t columns,
                       const Affine& affine);
  void (*stage_halves)(Rows<const Half> from, Rows<Half> to, int64_t rows, int64_t columns,
                       const Affine& affine);

  // For arithmetic other than division, and kActivate, where a second operand gives PRelu's slopes.
  void (*map)(const MappingOf<Half>& mapping);
  // Applies an epilogue in place, but for its bias.
  void (*finish)(Rows<Half> c, int64_t rows, int64_t columns, const HalfEpilogue& epilogue);
  void (*pool_max)(const PoolRun<Half>& run);
  void (*pool_average)(const PoolRun<Half>& run);
  void (*blend)(const Blend<Half>& blend);
  void (*sum_rows)(const HalfSums& sums);
  void (*sum_columns)(const HalfSums& sums);
};

const Float16Kernels* float16_kernels(Isa cap);

}  // namespace marquet::cpu
