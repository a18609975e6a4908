// The post-processing of single-shot detectors.

#include "formats/armnn/site.hpp"

namespace marquet::armnn {
namespace {

// The descriptor's fields have the names of the operator's attributes.
void detection_post_process(Site& site) {
  std::vector<ValueId> operands{site.inputs[0], site.inputs[1], site.held("anchors")};
  site.require_rank(operands[0], 3, "box encodings");
  site.require_rank(operands[1], 3, "scores");
  site.require_rank(operands[2], 2, "anchors");
  for (ValueId& operand : operands) {
    const TensorType type = site.type(operand);
    // The operator decodes bytes itself, and only those that it needs.
    const bool has_bytes =
        dtype_size(type.dtype) == 1 && type.quantization && type.quantization->scales.size() == 1;
    if (!has_bytes) operand = site.real(operand);
  }
  Attributes attributes;
  for (const Field& field : site.layer.schema().fields) {
    if (field.name != "detections_per_class" || site.flag("use_regular_nms"))
      attributes.emplace_back(field.name, site.layer.field(field.name));
  }
  site.outputs = site.builder.op_with_outputs(4, Op::kDetectionPostProcess, operands, std::move(attributes));
}

constexpr Translation kDetectionLayers[] = {{Kind::kDetectionPostProcess, detection_post_process}};

}  // namespace

std::span<const Translation> detection_layers() { return kDetectionLayers; }

}  // namespace marquet::armnn
