#include "shapes.hpp"

#include <algorithm>

#include "json.hpp"
#include "marquet/model.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

using Names = std::vector<std::string>;

Shape sizes_in(const std::string& text) {
  std::string sizes = lower_case(text.substr(text.rfind('=') + 1));
  std::erase_if(
      sizes, [](char character) { return std::string_view("[]() ").find(character) != std::string::npos; });
  sizes = replace_all(sizes, ",", "x");
  Shape shape;
  if (sizes.empty() || sizes == "scalar") return shape;
  for (const std::string_view size : split(sizes, 'x')) {
    const std::optional<int64_t> count = size == "?" || size == "none" ? -1 : parse_integer(size);
    if (!count || *count < -1) {
      throw UsageError(
          formatted("--shape takes sizes such as 1x3x224x224, with ? for an open one, not {}", quote(text)));
    }
    shape.push_back(*count);
  }
  return shape;
}

std::string input_in(const std::string& text, const Names& inputs) {
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos && inputs.size() != 1)
    throw UsageError(formatted("--shape needs NAME= in front, for one of {}", quote_all(inputs)));
  std::string name = equals == std::string::npos ? inputs[0] : text.substr(0, equals);
  if (std::ranges::count(inputs, name) == 0)
    refuse("the model has no input {}, only {}", quote(name), quote_all(inputs));
  return name;
}

bool is_open(const Shape& shape) { return std::ranges::count(shape, -1) > 0; }

// A shape of another rank only says how a file's values are laid out.
bool contradicts(const Shape& shape, const Json& declared) {
  const std::vector<Json> sizes = declared.items();
  for (size_t axis = 0; sizes.size() == shape.size() && axis < shape.size(); ++axis) {
    if (sizes[axis].is_number() && sizes[axis].integer() != shape[axis]) return true;
  }
  return false;
}

}  // namespace

void settle_shapes(Arguments& arguments) {
  const Names& texts = arguments.inputs.shapes;
  if (texts.empty()) return;
  std::vector<Shape> shapes;
  shapes.reserve(texts.size());
  for (const std::string& text : texts) shapes.push_back(sizes_in(text));
  const std::vector<Json> inputs = Json::parse(inspect(arguments.model, arguments.options))["inputs"].items();
  Names names;
  names.reserve(inputs.size());
  for (const Json& input : inputs) names.push_back(input["name"].text());
  for (size_t i = 0; i < texts.size(); ++i) {
    // The loaded model may have just one input, once the others are carried.
    if (!is_open(shapes[i]) && names.size() != 1 && texts[i].find('=') == std::string::npos) continue;
    const std::string name = input_in(texts[i], names);
    const Json& input = inputs[std::ranges::find(names, name) - names.begin()];
    if (is_open(shapes[i]) || contradicts(shapes[i], input["shape"]))
      arguments.options.shapes[name] = shapes[i];
  }
}

Shapes given_shapes(const std::vector<TensorInfo>& inputs, const InputOptions& options) {
  Names names;
  names.reserve(inputs.size());
  for (const TensorInfo& info : inputs) names.push_back(info.name);
  Shapes shapes;
  for (const std::string& text : options.shapes) {
    if (Shape shape = sizes_in(text); !is_open(shape)) shapes[input_in(text, names)] = std::move(shape);
  }
  return shapes;
}

}  // namespace marquet::cli
