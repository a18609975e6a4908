// Composites whose names say more than their decompositions do.

#include "formats/tflite/call.hpp"
#include "formats/tflite/custom_options.hpp"

namespace marquet::tflite {
namespace {

// Queries, keys and values are batch x sequence x heads x size, and the mask is added to the scores. Without
// a mask, only the decomposition tells whether it is causal.
bool has_attention_operands(const Call& call) {
  const auto is_by_head = [](const TensorType& type) {
    return type.dtype == DType::kFloat32 && type.rank() == 4 && type.count() > 0;
  };
  if (call.input_count() != 4 || call.output_count() != 1) return false;
  std::vector<Shape> shapes;
  for (const ValueId input : call.inputs()) {
    if (!is_by_head(call.type(input))) return false;
    shapes.push_back(call.type(input).shape);
  }
  const Shape& query = shapes[0];
  const Shape& key = shapes[1];
  const Shape& mask = shapes[3];
  const auto covers = [&](int axis, int64_t size) { return mask[axis] == 1 || mask[axis] == size; };
  return key == shapes[2] && key[0] == query[0] && query[2] % key[2] == 0 && key[3] == query[3] &&
         covers(0, query[0]) && covers(1, query[2]) && covers(2, query[1]) && mask[3] == key[1] &&
         call.declared().dtype == DType::kFloat32 && call.declared().shape == query;
}

// The decomposition writes the whole cache out again for each query head that shares it.
bool translate_attention(Call& call, const Attributes& given) {
  if (!has_attention_operands(call)) return false;
  Attributes attributes;
  for (const auto& [key, value] : given) {
    const double* number = std::get_if<double>(&value);
    if (number == nullptr || !(*number > 0) || (key != "scale" && key != "logit_cap")) return false;
    attributes.emplace_back(key == "scale" ? "scale" : "softcap", *number);
  }
  const auto swapped = [&](ValueId value) { return call.transpose(value, {0, 2, 1, 3}); };
  call.set(swapped(call.op(
      Op::kAttention, {swapped(call.input(0)), swapped(call.input(1)), swapped(call.input(2)), call.input(3)},
      std::move(attributes))));
  return true;
}

}  // namespace

bool translate_known_composite(Call& call) {
  constexpr Text kName{0};
  constexpr List<std::byte> kAttributes{2};
  if (call.options[kName] != "odml.scaled_dot_product_attention") return false;
  Attributes attributes;
  try {
    attributes = custom_attributes(call.options[kAttributes]);
  } catch (const Unsupported&) {
    return false;
  }
  return translate_attention(call, attributes);
}

}  // namespace marquet::tflite
