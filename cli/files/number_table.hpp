#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "marquet/tensor.hpp"

namespace marquet::cli {

struct NumberTable {
  // int64 if all are written as integers, and otherwise float64. The shape is rows x columns, or one axis for
  // lines of unequal length with spaces between their numbers.
  Tensor numbers;
  bool has_header = false;      // The line above the numbers has a heading for each column.
  std::string unequal_lines{};  // For a message: the first that differ in length.
};

// Numbers with commas, semicolons, tabs, bars or spaces between them. Titles and headers are passed over,
// unless `skip_rows` says how many lines to skip. A file of just `count` numbers is a list, with one axis:
// its lines may be of any length, and may mix spaces with another separator.
NumberTable read_number_table(std::string_view content, std::optional<int> skip_rows,
                              std::optional<int64_t> count = std::nullopt);

}  // namespace marquet::cli
