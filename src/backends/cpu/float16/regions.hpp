#pragma once

// Which tensors are kept in float16.
//
// A dense product reads and writes either kind of float. Every other step that has a float16 form has one
// kind on both sides, and so ties its tensors into a region. A region is kept in float16 unless a step
// without such a form, another backend or the caller touches it. So no step exists only to convert, and what
// follows a model's last product stays float32.

#include <vector>

#include "backend_api/float16_regions.hpp"
#include "backends/cpu/common/lowering.hpp"
#include "backends/cpu/microkernels/float16.hpp"

namespace marquet::cpu {

// Null unless the target's precision allows float16 and its instruction set computes in it.
inline const Float16Kernels* float16_kernels_for(const Target& target) {
  return target.precision == Precision::kF16 ? float16_kernels(target.isa) : nullptr;
}

// As Float16Storage::float16_values.
std::vector<ValueId> float16_regions(const Lowering& lowering, const Target& target);

// Whether the value is there, is float16, and can be computed with as it is.
inline bool is_half(const Lowering& lowering, const Target& target, ValueId value) {
  return value != kNone && lowering.type(value).dtype == DType::kFloat16 &&
         float16_kernels_for(target) != nullptr;
}

// A step's lowering must succeed if its region is in float16, so it asks the same questions as the regions
// do. The answers don't depend on the kind of float that the activations have.

enum class HalfForm : uint8_t { kNone, kDense, kDepthwise };
HalfForm half_form_of_convolution(const Lowering& lowering, const ProductGroup& group);
// Of the left side. The result may be float16 only if `matmul_writes_halves` too.
bool matmul_reads_halves(const Lowering& lowering, const ProductGroup& group);
bool elementwise_has_half_form(const Graph& graph, const Group& group);

// Whether a product between float32 tensors repays converting them.
inline bool repays_conversions(int64_t depth, int64_t columns) {
  constexpr int64_t kLeastSize = 32;
  return depth >= kLeastSize && columns >= kLeastSize;
}

}  // namespace marquet::cpu
