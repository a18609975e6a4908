#pragma once

#include <optional>
#include <string_view>

#include "marquet/tensor.hpp"

namespace marquet::cli {

// Numbers with commas, semicolons, tabs, bars or spaces between them, as int64 if all are written as integers
// and otherwise as float64. The shape is rows x columns, or one axis for wrapped lines of unequal length.
// Titles and headers are passed over, unless `skip_rows` says how many lines to skip.
Tensor read_number_table(std::string_view content, std::optional<int> skip_rows);

}  // namespace marquet::cli
