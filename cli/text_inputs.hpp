// Inputs from text: numbers, strings, maps, and tables that have a column for each input.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fitting.hpp"

namespace marquet::cli {

// The strings of --text, as a vector for each input.
std::map<std::string, Tensor> given_texts(const std::vector<TensorInfo>& inputs, const InputOptions& options);

struct Columns {
  std::map<std::string, Tensor> tensors;  // By input.
  std::vector<std::string> headings;
};

// None unless the file is a table whose header names some of the targets that take a column.
std::optional<Columns> read_columns(const std::string& path, std::string_view content,
                                    const std::vector<Target>& targets, const InputOptions& options);

// A whole file for one input.
Tensor read_text(const std::string& path, std::string_view content, const Target& target);

}  // namespace marquet::cli
