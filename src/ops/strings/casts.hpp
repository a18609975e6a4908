#pragma once

#include "ops/op.hpp"

namespace marquet {

// Cast from or to strings, with the notation of ONNX Runtime.
void infer_string_cast(const Inference& rule);
void evaluate_string_cast(DynamicEvaluation& call);

}  // namespace marquet
