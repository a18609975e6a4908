#pragma once

#include "program.hpp"

namespace armnn::detail {

// Gives a watched tensor to the callback. Without one, it becomes a line of JSON on standard output, or with
// `to_file` in a file of the folder ArmNNIntermediateLayerOutputs, which is in the temporary one.
void show(const Watch& watch, const marquet::Tensor& tensor, const DebugCallbackFunction& callback,
          bool to_file);

}  // namespace armnn::detail
