#pragma once

// The questions of backend_api/values.hpp, asked of a Lowering.

#include "backend_api/backend.hpp"
#include "backend_api/values.hpp"

namespace marquet::cpu {

inline bool is_f32(const Lowering& lowering, ValueId value) { return is_f32(lowering.graph(), value); }
inline bool is_all_f32(const Lowering& lowering, const Node& node) {
  return is_all_f32(lowering.graph(), node);
}

}  // namespace marquet::cpu
