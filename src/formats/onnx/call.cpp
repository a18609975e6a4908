#include "formats/onnx/call.hpp"

#include <algorithm>

namespace marquet::onnx {
namespace {

using Kind = AttributeProto::Kind;

Attribute graph_form(const Argument& argument) {
  const AttributeProto& value = *argument.value;
  if (value.kind == Kind::kInt) return value.integer;
  if (value.kind == Kind::kFloat) return value.real;
  if (value.kind == Kind::kString) return std::string(value.bytes);
  if (value.kind == Kind::kInts) return value.integers;
  if (value.kind == Kind::kFloats) return value.reals;
  if (value.kind != Kind::kStrings) {
    unsupported("attribute {} must hold numbers or text", Quoted{argument.name});
  }
  std::string joined;
  for (const std::string_view text : value.strings)
    joined += formatted("{}{}", joined.empty() ? "" : ",", text);
  return joined;
}

}  // namespace

Call::Call(Draft& draft, const Surroundings& surroundings, const NodeProto& node, int64_t opset,
           Values inputs, std::vector<Argument> arguments)
    : Composer(draft),
      surroundings_(surroundings),
      node_(node),
      opset_(opset),
      inputs_(std::move(inputs)),
      inputs_read_(inputs_.size()),
      arguments_(std::move(arguments)) {}

ValueId Call::input(size_t index) {
  const ValueId value = optional_input(index);
  require(value != kNone, "input {} is missing", index);
  return value;
}

ValueId Call::optional_input(size_t index) {
  if (index >= inputs_.size()) return kNone;
  inputs_read_[index] = true;
  return inputs_[index];
}

Values Call::inputs(size_t first) {
  Values values;
  for (size_t index = first; index < inputs_.size(); ++index) values.push_back(optional_input(index));
  return values;
}

ValueId Call::list_operand(size_t index, std::string_view key) {
  return has(key) ? integers(ints_attribute(key)) : optional_input(index);
}

size_t Call::output_count() const {
  size_t count = declared_outputs();
  while (count > 1 && !wants(count - 1)) --count;
  return std::max<size_t>(count, 1);
}

bool Call::has(std::string_view key) const {
  return std::any_of(arguments_.begin(), arguments_.end(),
                     [&](const Argument& argument) { return argument.name == key; });
}

const AttributeProto* Call::find(std::string_view key, std::optional<Kind> kind) {
  const AttributeProto* found = nullptr;
  for (Argument& argument : arguments_) {
    if (argument.name != key) continue;
    require(found == nullptr, "attribute {} is given twice", Quoted{key});
    require(!kind || argument.value->kind == kind, "attribute {} has the wrong type", Quoted{key});
    argument.read = true;
    found = argument.value;
  }
  return found;
}

const AttributeProto& Call::need(std::string_view key, Kind kind) {
  const AttributeProto* found = find(key, kind);
  if (found == nullptr) invalid("attribute {} is missing", Quoted{key});
  return *found;
}

int64_t Call::int_attribute(std::string_view key, std::optional<int64_t> otherwise) {
  return otherwise && !has(key) ? *otherwise : need(key, Kind::kInt).integer;
}

double Call::float_attribute(std::string_view key, std::optional<double> otherwise) {
  return otherwise && !has(key) ? *otherwise : need(key, Kind::kFloat).real;
}

std::string_view Call::text_attribute(std::string_view key, std::string_view otherwise) {
  return has(key) ? need(key, Kind::kString).bytes : otherwise;
}

Ints Call::ints_attribute(std::string_view key, Ints otherwise) {
  if (has(key)) return need(key, Kind::kInts).integers;
  return otherwise;
}

std::span<const std::string_view> Call::strings_attribute(std::string_view key) {
  if (has(key)) return need(key, Kind::kStrings).strings;
  return {};
}

DType Call::dtype_attribute(std::string_view key, DType otherwise) {
  return has(key) ? element_type(int_attribute(key)) : otherwise;
}

Attributes Call::attributes(std::string_view keys) {
  Attributes found;
  while (!keys.empty()) {
    const std::string_view key = keys.substr(0, keys.find(' '));
    keys.remove_prefix(std::min(key.size() + 1, keys.size()));
    if (const AttributeProto* value = find(key)) found.emplace_back(key, graph_form({key, value}));
  }
  return found;
}

void Call::refuse_unless_zero(std::string_view keys) {
  for (const auto& [key, value] : attributes(keys)) {
    if (flag(key)) unsupported("attribute {} is not supported, unless it is 0", Quoted{key});
  }
}

Attributes Call::all_attributes() {
  Attributes found;
  for (Argument& argument : arguments_) {
    argument.read = true;
    found.emplace_back(argument.name, graph_form(argument));
  }
  return found;
}

ValueId Call::strings(std::span<const std::string_view> texts) {
  return constant(surroundings_.tensors().strings(texts, {std::ssize(texts)}));
}

ValueId Call::string(std::string_view text) {
  return constant(surroundings_.tensors().strings({&text, 1}, {}));
}

Values Call::same_op(Values inputs, Attributes attributes) {
  return op_with_outputs(output_count(), namesake(), std::move(inputs), std::move(attributes));
}

void Call::finish() const {
  for (const Argument& argument : arguments_) {
    if (!argument.read) unsupported("attribute {} is not supported", Quoted{argument.name});
  }
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (inputs_[index] != kNone && !inputs_read_[index]) {
      unsupported("input {} ({}) is not supported", index, Quoted{node_.inputs[index].name});
    }
  }
}

}  // namespace marquet::onnx
