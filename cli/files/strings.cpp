#include "files/strings.hpp"

#include <algorithm>
#include <cmath>

#include "files/disk.hpp"
#include "json.hpp"
#include "tensors.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

using Texts = std::vector<std::string>;

Tensor keys_of(const Texts& keys, DType dtype) {
  if (dtype != DType::kInt64) return Tensor::strings(keys, {std::ssize(keys)});
  std::vector<int64_t> integers;
  for (const std::string& key : keys) {
    const std::optional<int64_t> integer = parse_integer(key);
    if (!integer) refuse("the map's keys are integers, but the file has the key {}", quote(key));
    integers.push_back(*integer);
  }
  return tensor_of(integers, {std::ssize(keys)});
}

Tensor values_of(const std::vector<std::pair<std::string, Json>>& members, DType dtype) {
  Texts texts;
  std::vector<double> reals;
  std::vector<int64_t> integers;
  for (const auto& [key, value] : members) {
    if (dtype == DType::kString && value.is_string()) {
      texts.push_back(value.text());
    } else if (dtype != DType::kString && (value.is_number() || value.is_null())) {
      reals.push_back(value.is_null() ? NAN : value.number());
      if (const std::optional<int64_t> integer = parse_integer(value.text())) integers.push_back(*integer);
    } else {
      refuse("the value of {} is not a {}", quote(key), dtype == DType::kString ? "string" : "number");
    }
  }
  const Shape shape{std::ssize(members)};
  if (dtype == DType::kString) return Tensor::strings(texts, shape);
  return cast_safely(integers.size() == reals.size() ? tensor_of(integers, shape) : tensor_of(reals, shape),
                     dtype);
}

}  // namespace

Tensor read_lines(std::string_view content, int skip_rows) {
  const std::string text = decode_text(content);
  std::vector<std::string_view> lines = split(text, '\n');
  while (!lines.empty() && (trim(lines.back()).empty() || lines.back() == "\x1a")) lines.pop_back();
  Texts texts;
  for (size_t line = skip_rows; line < lines.size(); ++line) {
    if (!is_utf8(lines[line])) refuse("line {} is not UTF-8: save the file as UTF-8", line + 1);
    texts.emplace_back(lines[line]);
  }
  if (texts.empty()) refuse("it holds no text");
  return Tensor::strings(texts, {std::ssize(texts)});
}

Tensor read_json_strings(std::string_view content) {
  Shape shape;
  std::vector<Json> level{Json::parse(decode_text(content))};
  while (!level.empty() && level[0].is_array()) {
    shape.push_back(std::ssize(level[0].items()));
    std::vector<Json> inner;
    for (const Json& list : level) {
      const std::vector<Json> items = list.is_array() ? list.items() : std::vector<Json>();
      if (!list.is_array() || std::ssize(items) != shape.back())
        refuse("its lists differ in length or depth");
      inner.insert(inner.end(), items.begin(), items.end());
    }
    level = std::move(inner);
  }
  Texts texts;
  for (const Json& item : level) {
    if (!item.is_string())
      refuse("it must hold strings, or lists of them, but item {} is none", texts.size() + 1);
    texts.push_back(item.text());
  }
  return Tensor::strings(texts, shape);
}

Tensor read_json_map(std::string_view content, DType key_dtype, DType item_dtype) {
  const Json object = Json::parse(decode_text(content));
  if (!object.is_object()) refuse("a map is given as one JSON object, such as {}", R"({"a": 1, "b": 2.5})");
  const std::vector<std::pair<std::string, Json>> members = object.members();
  Texts keys;
  keys.reserve(members.size());
  for (const auto& [key, value] : members) keys.push_back(key);
  if (item_dtype == DType::kUndefined)
    item_dtype = !members.empty() && members[0].second.is_string() ? DType::kString : DType::kFloat32;
  return Tensor::map(keys_of(keys, key_dtype), values_of(members, item_dtype));
}

}  // namespace marquet::cli
