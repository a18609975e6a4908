// Non-max suppression and the detectors' post-processing.

#include <algorithm>

#include "formats/tflite/call.hpp"
#include "formats/tflite/custom_options.hpp"

namespace marquet::tflite {
namespace {

// Version 5 adds a sigma among the inputs, and the scores among the outputs.
void non_max_suppression(Call& call) {
  std::vector<ValueId> inputs = call.inputs();
  for (size_t i = 2; i < inputs.size(); ++i) inputs[i] = call.reshape(inputs[i], call.ints({}));
  const std::vector<ValueId> results = call.builder.op_with_outputs(3, Op::kSoftNonMaxSuppression, inputs);
  call.set(results[0]);
  if (call.variant == "with scores") call.set(results[1]);
  call.set(results[2]);
}

// The outputs are float32, although some quantised files declare otherwise.
void detection_post_process(Call& call) {
  Attributes attributes = custom_attributes(call.source.custom_options);
  // TensorFlow's own notes on a node start with an underscore.
  std::erase_if(attributes, [](const auto& attribute) { return attribute.first.starts_with('_'); });
  std::vector<ValueId> inputs = call.inputs();
  for (ValueId& input : inputs) {
    if (input == kNone) continue;
    const TensorType& type = call.type(input);
    if (type.quantization && (dtype_size(type.dtype) > 1 || type.quantization->scales.size() > 1))
      input = call.real(input);
  }
  for (const ValueId result :
       call.builder.op_with_outputs(4, Op::kDetectionPostProcess, inputs, std::move(attributes))) {
    call.set_as_made(result);
  }
}

constexpr Operator kDetectionOperators[] = {
    {120, "NON_MAX_SUPPRESSION_V4", non_max_suppression},
    {121, "NON_MAX_SUPPRESSION_V5", non_max_suppression, 0, Op::kCustom, "with scores"},
    {kCustomCode, "TFLite_Detection_PostProcess", detection_post_process},
};

}  // namespace

std::span<const Operator> detection_operators() { return kDetectionOperators; }

}  // namespace marquet::tflite
