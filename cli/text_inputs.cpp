#include "text_inputs.hpp"

#include <algorithm>
#include <numeric>

#include "files/disk.hpp"
#include "files/named_table.hpp"
#include "files/strings.hpp"
#include "tensors.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

using Names = std::vector<std::string>;

bool is_named_as_table(const std::string& path) {
  return extension(path) == ".csv" || extension(path) == ".tsv";
}

bool takes_column(const TensorInfo& info) {
  const Shape& shape = info.shape;
  if (dtype_size(info.dtype) == 0 || info.dtype == DType::kComplex64) return false;
  return !info.has_shape || shape.size() == 1 || (shape.size() == 2 && shape[1] == 1);
}

// A header of words looks like a row of words, so the user must say where the rows start.
Tensor read_string_table(std::string_view content, const Target& target) {
  if (!target.options.skip_rows) {
    refuse("{}: give --skip-rows 1 if its first line is a header, or --skip-rows 0 if that is data",
           takes_column(target.info) ? "no column has the input's name" : "its columns are taken in order");
  }
  const NamedTable table = NamedTable::without_header(content, *target.options.skip_rows);
  std::vector<size_t> columns(table.width());
  std::iota(columns.begin(), columns.end(), 0);
  const std::vector<Tensor> read = table.read(columns, std::vector(columns.size(), DType::kString));
  Names cells;
  for (int64_t row = 0; row < read[0].count(); ++row) {
    for (const Tensor& column : read) cells.emplace_back(column.data<std::string_view>()[row]);
  }
  if (columns.size() == 1) return fit_list(read[0], target);
  return fit_array(Tensor::strings(cells, {read[0].count(), std::ssize(columns)}), target);
}

}  // namespace

std::map<std::string, Tensor> given_texts(const std::vector<TensorInfo>& inputs,
                                          const InputOptions& options) {
  Names names;
  for (const TensorInfo& info : inputs) {
    if (info.dtype == DType::kString) names.push_back(info.name);
  }
  std::map<std::string, Names> lists;
  for (const std::string& text : options.texts) {
    const auto named =
        std::ranges::find_if(names, [&](const std::string& name) { return text.starts_with(name + "="); });
    if (names.empty()) refuse("--text gives a string, but no input of the model takes strings");
    if (named == names.end() && names.size() > 1)
      throw UsageError(formatted("--text needs NAME= in front, for one of {}", quote_all(names)));
    if (named == names.end()) {
      lists[names[0]].push_back(text);
    } else {
      lists[*named].push_back(text.substr(named->size() + 1));
    }
  }
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, texts] : lists) tensors[name] = Tensor::strings(texts, {std::ssize(texts)});
  return tensors;
}

std::optional<Columns> read_columns(const std::string& path, std::string_view content,
                                    const std::vector<Target>& targets, const InputOptions& options) {
  std::vector<const Target*> takers;
  Names names;
  for (const Target& target : targets) {
    if (!takes_column(target.info)) continue;
    takers.push_back(&target);
    names.push_back(target.info.name);
  }
  if (names.empty() || extension(path) == ".json") return std::nullopt;
  // In a file of lines, one that happens to be an input's name is no header.
  const size_t fewest = is_named_as_table(path) ? 1 : 2;
  const std::optional<NamedTable> table = NamedTable::find(content, names, fewest, options.skip_rows);
  if (!table) return std::nullopt;

  std::vector<const Target*> fed;
  std::vector<size_t> columns;
  std::vector<DType> types;
  const std::vector<std::optional<size_t>> found = table->columns_of(names);
  for (size_t i = 0; i < found.size(); ++i) {
    if (!found[i]) continue;
    const TensorInfo& info = fed.emplace_back(takers[i])->info;
    columns.push_back(*found[i]);
    types.push_back(options.quantize && is_quantized(info) ? DType::kFloat32 : info.dtype);
  }
  const std::vector<Tensor> read = table->read(columns, types);
  Columns result{.tensors = {}, .headings = table->headings()};
  for (size_t i = 0; i < fed.size(); ++i) {
    const std::string& name = fed[i]->info.name;
    about(formatted("for input {}", quote(name)), [&] { result.tensors[name] = fit_list(read[i], *fed[i]); });
  }
  return result;
}

Tensor read_text(const std::string& path, std::string_view content, const Target& target) {
  const TensorInfo& info = target.info;
  if (info.dtype == DType::kMap) return read_json_map(content, info.key_dtype, info.item_dtype);
  if (info.dtype != DType::kString)
    return fit_table(read_number_table(content, target.options.skip_rows), target);
  if (is_named_as_table(path)) return read_string_table(content, target);
  if (extension(path) != ".json")
    return fit_list(read_lines(content, target.options.skip_rows.value_or(0)), target);
  const Tensor strings = read_json_strings(content);
  return strings.shape().size() <= 1 ? fit_list(strings, target) : fit_array(strings, target);
}

}  // namespace marquet::cli
