#include "results.hpp"

#include <algorithm>
#include <numeric>

#include "tensors.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

// How many values, rows or keys a summary has.
constexpr int64_t kShown = 10;

// Integers stay exact, which they might not as doubles.
std::vector<Json> values_of(const Tensor& tensor, size_t most) {
  std::vector<Json> values;
  const DType dtype = tensor.dtype();
  if (dtype == DType::kString) {
    const std::vector<std::string> texts = texts_of(tensor);
    for (size_t i = 0; i < std::min(most, texts.size()); ++i) values.emplace_back(texts[i]);
  } else if (is_real(dtype) || dtype == DType::kComplex64 || dtype == DType::kUint64) {
    const std::vector<double> numbers = numbers_of(tensor);
    for (size_t i = 0; i < std::min(most, numbers.size()); ++i) values.emplace_back(numbers[i]);
  } else {
    const Tensor wide = cast(tensor, DType::kInt64);
    for (size_t i = 0; i < std::min<size_t>(most, wide.count()); ++i)
      values.emplace_back(wide.data<int64_t>()[i]);
  }
  return values;
}

std::string shown(const Json& value, DType dtype) {
  if (dtype == DType::kString) return quote(value.text());
  const std::optional<double> real = is_real(dtype) ? parse_real(value.text()) : std::nullopt;
  return real ? significant(*real, 6) : value.text();
}

int64_t map_rows(const Result& map) { return map.tensor.shape().size() == 1 ? 1 : map.tensor.shape()[0]; }

// An object, or a list with one for each row.
Json map_as_json(const Result& map) {
  const std::vector<std::string> keys = key_names(map.keys);
  const std::vector<Json> values = values_of(map.tensor, SIZE_MAX);
  std::vector<Json> rows;
  for (int64_t row = 0; row < map_rows(map); ++row) {
    Json& object = rows.emplace_back(Json::object({}));
    for (size_t key = 0; key < keys.size(); ++key) object.set(keys[key], values[row * keys.size() + key]);
  }
  return map.tensor.shape().size() == 1 ? rows[0] : Json(rows);
}

void print_map(const Result& map) {
  const int64_t width = map.keys.count();
  const std::vector<Json> keys = values_of(map.keys, kShown);
  const std::vector<Json> values = values_of(map.tensor, kShown * width);
  for (int64_t row = 0; row < std::min(map_rows(map), kShown); ++row) {
    std::vector<std::string> pairs;
    pairs.reserve(keys.size() + 1);
    for (size_t key = 0; key < keys.size(); ++key) {
      pairs.push_back(formatted("{}: {}", shown(keys[key], map.keys.dtype()),
                                shown(values[row * width + key], map.tensor.dtype())));
    }
    if (width > kShown) pairs.emplace_back("...");
    print_line(formatted("  {{{}}}", join(pairs, ", ")));
  }
  if (map_rows(map) > kShown) print_line("  ...");
}

void print_values(const Tensor& tensor) {
  std::vector<std::string> words;
  for (const Json& value : values_of(tensor, kShown)) words.push_back(shown(value, tensor.dtype()));
  if (tensor.count() > kShown) words.emplace_back("...");
  if (tensor.count() > kShown && tensor.dtype() != DType::kString) {
    const std::vector<double> numbers = numbers_of(tensor);
    const auto [least, most] = std::minmax_element(numbers.begin(), numbers.end());
    const double mean = std::accumulate(numbers.begin(), numbers.end(), 0.0) / std::ssize(numbers);
    words.push_back(formatted("(min {}, max {}, mean {})", significant(*least, 6), significant(*most, 6),
                              significant(mean, 6)));
  }
  print_line("  " + join(words, " "));
}

DType dtype_shown(const Result& result) {
  return result.keys.has_value() ? DType::kMap : result.tensor.dtype();
}

}  // namespace

std::string Result::name() const { return item ? formatted("{}.{}", output, *item) : output; }

std::vector<std::string> key_names(const Tensor& keys) {
  std::vector<std::string> names;
  for (const Json& key : values_of(keys, SIZE_MAX)) names.push_back(key.text());
  return names;
}

Json as_json(const Result& result) {
  Json json = Json::object({{"name", result.name()},
                            {"dtype", dtype_name(dtype_shown(result))},
                            {"shape", result.tensor.shape()}});
  if (!result.file.empty()) json.set("file", result.file);
  if (!result.keys_file.empty()) json.set("keys_file", result.keys_file);
  if (result.file.empty() && !result.has_only_top)
    json.set("values", result.keys.has_value() ? map_as_json(result) : values_of(result.tensor, SIZE_MAX));
  if (!result.labels.empty()) json.set("labels", result.labels);
  std::vector<Json> rows;
  for (const std::vector<Class>& row : result.top) {
    rows.push_back(Json::array());
    for (const Class& one : row)
      rows.back().push(Json::object({{"index", one.index}, {"label", one.label}, {"score", one.score}}));
  }
  if (!rows.empty()) json.set("top", rows);
  return json;
}

void print_result(const Result& result) {
  print_line(formatted("{}: {} {}{}{}{}{}", result.name(), dtype_shown(result), result.tensor.shape(),
                       result.file.empty() ? "" : " -> ", result.file, result.keys_file.empty() ? "" : ", ",
                       result.keys_file));
  if (result.file.empty() && result.top.empty())
    result.keys.has_value() ? print_map(result) : print_values(result.tensor);
  if (!result.labels.empty()) print_line("  " + quote_all(result.labels));
  for (const std::vector<Class>& row : result.top) {
    if (result.top.size() > 1) print_line(formatted(" row {}", &row - result.top.data()));
    Table table("rrl");
    for (const Class& one : row) table.add({decimals(one.score, 4), formatted("#{}", one.index), one.label});
    table.print();
  }
}

}  // namespace marquet::cli
