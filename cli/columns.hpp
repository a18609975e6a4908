// Printable text, measured and cut by the columns that it takes in a terminal.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace marquet::cli {

// Chinese characters and emoji take two columns, and accents none.
size_t width_of(std::string_view text);

// With "..." for its middle, if it is wider. Names differ at either end.
std::string shortened(std::string_view text, size_t width);

// At least one line. A word is broken only if it is wider than a line.
std::vector<std::string> wrapped(std::string_view text, size_t width);

}  // namespace marquet::cli
