#include "formats/onnx/converters.hpp"

#include <map>

#include "base/os/locks.hpp"

namespace marquet::onnx {
namespace {

const std::map<std::string_view, const Converter*>& all_converters() {
  return made_once([] {
    std::map<std::string_view, const Converter*> by_name;
    for (const auto table :
         {unchanged_converters, arithmetic_converters, movement_converters, layer_converters,
          generator_converters, control_flow_converters, quantized_converters, blocked_weight_converters,
          fused_converters, hybrid_layer_converters, multimodal_rotary_converters,
          sparse_attention_converters, attention_converters, group_query_converters}) {
      for (const Converter& converter : table()) by_name[converter.op] = &converter;
    }
    return by_name;
  });
}

}  // namespace

const Converter* find_converter(std::string_view op) {
  const auto found = all_converters().find(op);
  return found == all_converters().end() ? nullptr : found->second;
}

Names supported_operators() {
  Names names;
  for (const auto& [name, converter] : all_converters()) names.push_back(name);
  return names;
}

}  // namespace marquet::onnx
