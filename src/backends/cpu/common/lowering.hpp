#pragma once

// How the cpu backend's families of kernels turn nodes into steps. See docs/cpu-backend.md.

#include <string>
#include <string_view>

#include "backend_api/groups.hpp"
#include "backend_api/values.hpp"
#include "backends/cpu/common/isa.hpp"

namespace marquet::cpu {

// What steps are made for.
struct Target {
  Isa isa = Isa::kScalar;  // The cap to pass to a family's FAMILY_kernels().
  int threads = 1;         // No frame has more.
  Precision precision = Precision::kF32;
  bool winograd = true;
};

// An open node that no group's step has dealt with is offered to these in turn. One that returns true has
// dealt with it, and perhaps with later nodes too; one that returns false has added nothing.
using Lowerer = bool(Lowering& lowering, const Target& target, NodeId id);
Lowerer lower_quantized;
Lowerer lower_vector_ops;

// Likewise for the products of any number type, with their prologues and epilogues.
bool lower_convolution(Lowering& lowering, const Target& target, const ProductGroup& group);
bool lower_matmul(Lowering& lowering, const Target& target, const ProductGroup& group);

inline bool is_f32(const Lowering& lowering, ValueId value) { return is_f32(lowering.graph(), value); }
inline bool is_all_f32(const Lowering& lowering, const Node& node) {
  return is_all_f32(lowering.graph(), node);
}

// Such as "winograd_f32_avx512", from "winograd_f32".
std::string kernel_name(std::string_view stem, Isa isa);

}  // namespace marquet::cpu
