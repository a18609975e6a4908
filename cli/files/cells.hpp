// What the readers of tables share: how people and spreadsheets write a number in a cell.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace marquet::cli {

inline constexpr size_t kNowhere = std::string_view::npos;

struct Row {
  size_t line;
  std::vector<std::string_view> cells;
};

// As C writes numbers: with a decimal point and a plain minus sign, and 1 and 0 for true and false.
std::string plain_number(std::string_view cell);

// As spreadsheets, R, SQL and people write it.
bool marks_missing_value(std::string_view cell);

// Throws if a comma or a point in these numbers may as well group thousands.
void check_decimal_marks(const std::vector<Row>& rows, std::string_view separators);

}  // namespace marquet::cli
