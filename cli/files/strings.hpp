// Strings and maps from files of text.
#pragma once

#include <string_view>

#include "marquet/tensor.hpp"

namespace marquet::cli {

// A vector with a string for each line, as it stands. Blank lines at the end are left out.
Tensor read_lines(std::string_view content, int skip_rows);
// A JSON string, or nested lists of them.
Tensor read_json_strings(std::string_view content);
// A JSON object, as a map of these types. Where one is kUndefined, the file decides.
Tensor read_json_map(std::string_view content, DType key_dtype, DType item_dtype);

}  // namespace marquet::cli
