#pragma once

#include <vector>

#include "ops/op.hpp"

namespace marquet {

// A Loop's inputs, and its body's, start with the iteration and the condition.
inline constexpr size_t kLoopControls = 2;

enum class LoopTurn : uint8_t {
  kAny,    // The iteration and the carried values' elements are unknown.
  kFirst,  // They are those that the loop starts with.
};

// For a Loop that takes no turns: what the shape rules can tell of its body's outputs, from the call's
// inputs. Nothing is run but arithmetic on small tensors, and faults in the body are not reported.
std::vector<TensorType> body_output_types(const DynamicEvaluation& call, LoopTurn turn);

}  // namespace marquet
