#include "files/cells.hpp"

#include <algorithm>

#include "text.hpp"

namespace marquet::cli {
namespace {

// As in 1,234 or 1.234.
bool may_group_thousands(std::string_view cell) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  const size_t mark = cell.find_first_of(",.");
  return mark >= 1 && mark <= 3 && cell[0] != '0' && cell.size() == mark + 4 &&
         std::all_of(cell.begin() + mark + 1, cell.end(), is_digit);
}

}  // namespace

std::string plain_number(std::string_view cell) {
  const std::string lower = lower_case(cell);
  if (lower == "true" || lower == "false") return lower == "true" ? "1" : "0";
  return replace_all(replace_all(lower, ",", "."), "\u2212", "-");
}

bool marks_missing_value(std::string_view cell) {
  constexpr std::string_view kMarks[] = {"na", "n/a", "<na>", "null", "none", "\\n", "?", "-", "."};
  return cell.starts_with('#') || std::ranges::count(kMarks, lower_case(cell)) > 0;
}

// Semicolons part the columns in the countries where a point groups thousands.
void check_decimal_marks(const std::vector<Row>& rows, std::string_view separators) {
  std::string with_comma;
  std::string with_point;
  bool is_settled = false;
  for (const Row& row : rows) {
    for (const std::string_view cell : row.cells) {
      const auto place = [&] { return formatted("{} on line {}", quote(cell), row.line); };
      if (with_point.empty() && cell.find('.') != kNowhere) with_point = place();
      if (with_comma.empty() && cell.find(',') != kNowhere) with_comma = place();
      if (cell.find_first_of(",.") != kNowhere && !may_group_thousands(cell)) is_settled = true;
    }
  }
  if (!with_comma.empty() && (!is_settled || !with_point.empty())) {
    refuse(
        "the comma in {} may mark decimals or thousands: write numbers with a decimal point and no grouping",
        with_comma);
  }
  if (!with_point.empty() && !is_settled && separators.ends_with(';')) {
    refuse(
        "the point in {} may mark decimals or thousands: write numbers with no grouping, and with commas "
        "between them if they have decimal points",
        with_point);
  }
}

}  // namespace marquet::cli
