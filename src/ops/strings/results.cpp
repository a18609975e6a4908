#include "ops/strings/results.hpp"

#include "graph/strings.hpp"
#include "ops/sizes.hpp"

namespace marquet {

StringWriter::StringWriter(const DynamicEvaluation& call, Shape shape, int64_t characters) {
  if (checked_add(nominal_bytes(DType::kString, shape), characters) > call.memory_limit()) {
    fail(Fault::kLimit, "strings of shape {} with {} bytes of text would pass the memory_bytes limit of {}",
         shape, characters, call.memory_limit());
  }
  const int64_t count = element_count(shape);
  std::shared_ptr<void> memory = allocate_aligned(count * dtype_size(DType::kString) + characters);
  next_ = static_cast<std::string_view*>(memory.get());
  room_ = reinterpret_cast<char*>(next_ + count);
  tensor_ = {TensorView(DType::kString, next_, std::move(shape)), std::move(memory)};
}

Tensor string_result(const DynamicEvaluation& call, Strings texts, Shape shape) {
  StringWriter writer(call, std::move(shape), characters_of(texts));
  for (const std::string_view text : texts) writer.add(text);
  return writer.finish();
}

Tensor with_own_characters(const DynamicEvaluation& call, Tensor tensor) {
  if (tensor.dtype() != DType::kString) return tensor;
  return string_result(call, tensor.data<std::string_view>(), tensor.shape());
}

void expect_strings(const Inference& rule, size_t input) {
  const TensorType& type = rule.type(input);
  if (type.dtype != DType::kString || type.optional)
    invalid("{} must hold strings, not {}", rule.mention(input), describe(type));
}

const Constant* constant_input(const Graph& graph, const Node& node, size_t input, std::string_view what) {
  const Constant* constant = graph.constant(node.input(input));
  if (constant == nullptr && node.input(input) != kNone) unsupported("the {} must be constant", what);
  return constant;
}

}  // namespace marquet
