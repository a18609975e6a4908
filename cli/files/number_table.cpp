#include "files/number_table.hpp"

#include <algorithm>

#include "files/cells.hpp"
#include "files/disk.hpp"
#include "tensors.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

constexpr std::string_view kBlanks = " \t";

struct Line {
  size_t number;
  std::string_view text;
};

std::string number_text(std::string_view content) { return replace_all(decode_text(content), "\u2212", "-"); }

// Lines that hold something, without comments.
std::vector<Line> lines_of(std::string_view text, size_t skipped) {
  std::vector<Line> lines;
  size_t number = 0;
  for (std::string_view line : split(text, '\n')) {
    // A spreadsheet's #N/A or #DIV/0! is a missing value, not a comment.
    const size_t hash = line.find('#');
    const bool is_failed_cell = hash != kNowhere && line.find_first_of("/!?", hash) < line.find(' ', hash);
    if (!is_failed_cell) line = line.substr(0, hash);
    // A table of one column has "" for an empty cell, to tell it from a blank line.
    const bool is_blank = line.find_first_not_of(" \t,;|\"\x1a") == kNowhere && line != "\"\"";
    if (++number > skipped && !is_blank) lines.push_back({number, line});
  }
  return lines;
}

// Goes by the last line, which titles can't confuse. A comma beside another separator is a decimal comma.
std::string_view separator_of(std::string_view line) {
  std::string outside_quotes;
  const std::vector<std::string_view> pieces = split(trim(line), '"');
  for (size_t i = 0; i < pieces.size(); i += 2) outside_quotes += pieces[i];
  if (outside_quotes.find(",\t") != kNowhere) return ",";
  for (const char* separator : {";", "|", "\t", ","}) {
    if (outside_quotes.find(separator) != kNowhere) return separator;
  }
  return kBlanks;
}

// Where a space is among the separators, several in a row count as one.
std::vector<std::string_view> cells_of(std::string_view line, std::string_view separators) {
  std::vector<std::string_view> cells;
  bool quoted = false;
  for (size_t start = 0, at = 0; at <= line.size(); ++at) {
    if (at < line.size()) {
      quoted ^= line[at] == '"';
      if (quoted || separators.find(line[at]) == kNowhere) continue;
    }
    std::string_view cell = trim(line.substr(start, at - start));
    if (cell.size() >= 2 && cell.front() == '"' && cell.back() == '"')
      cell = trim(cell.substr(1, cell.size() - 2));
    if (!separators.starts_with(' ') || at > start) cells.push_back(cell);
    start = at + 1;
  }
  while (cells.size() > 1 && cells.back().empty()) cells.pop_back();
  return cells;
}

bool is_number(std::string_view cell) { return parse_real(plain_number(cell)).has_value(); }

// Such as 1.2.3, (5) or digits of full width.
bool is_mistyped_number(std::string_view cell) {
  const bool starts_with_wide_digit = cell.substr(0, 3) >= "\uff10" && cell.substr(0, 3) <= "\uff19";
  return starts_with_wide_digit || (cell.find_first_of("0123456789") != kNowhere &&
                                    cell.find_first_not_of("0123456789 +-.,'e%$()") == kNowhere);
}

// A first row that is mistyped, or all missing, is not taken for a title or header.
bool is_heading(const Row& row) {
  const auto is_numeric = [](std::string_view cell) { return is_number(cell) || is_mistyped_number(cell); };
  const auto is_missing = [](std::string_view cell) { return cell.empty() || marks_missing_value(cell); };
  return std::ranges::none_of(row.cells, is_numeric) && !std::ranges::all_of(row.cells, is_missing);
}

// Whether a title holds a number, as in "Run 3", cannot be told when spaces part the cells.
bool starts_with_word(const Row& row) {
  const std::string_view first = row.cells[0];
  return !first.empty() && std::isalpha(static_cast<uint8_t>(first[0])) != 0 && !is_number(first) &&
         !marks_missing_value(first) && std::ranges::none_of(first, is_digit);
}

bool counts_from_zero(std::span<const std::string_view> cells) {
  for (size_t column = 0; column < cells.size(); ++column) {
    if (cells[column] != std::to_string(column)) return false;
  }
  return true;
}

// pandas and R write the rows' labels first, as the one column that the header leaves unnamed.
bool drop_row_labels(std::vector<Row>& rows, Row header) {
  const std::span<const std::string_view> first = rows[0].cells;
  const bool is_numbered = first.size() > 1 && first[0].empty() && counts_from_zero(first.subspan(1));
  if (is_numbered) header = rows[0];
  const auto data = rows.begin() + (is_numbered ? 1 : 0);
  const auto is_labelled = [&](const Row& row) {
    return row.cells.size() == header.cells.size() && !row.cells[0].empty();
  };
  if (data == rows.end() || !std::all_of(data, rows.end(), is_labelled) || !header.cells[0].empty() ||
      std::count(header.cells.begin(), header.cells.end(), "") > 1) {
    return false;
  }
  rows.erase(rows.begin(), data);
  for (Row& row : rows) row.cells.erase(row.cells.begin());
  print_note("a table's first column has no heading, so it is passed over as the rows' labels");
  return true;
}

// pandas writes the columns' numbers as a header unless told not to.
void check_numbered_header(const std::vector<Row>& rows) {
  const std::vector<std::string_view>& first = rows[0].cells;
  if (counts_from_zero(first) && rows.size() > 1 && first.size() > 1 &&
      rows[1].cells.size() == first.size()) {
    refuse(
        "line {} counts up from 0, so it may be a header or data: give --skip-rows {} to pass over it, or "
        "--skip-rows {} to read it",
        rows[0].line, rows[0].line, rows[0].line - 1);
  }
}

void drop_empty_first_columns(std::vector<Row>& rows) {
  const auto starts_empty = [](const Row& row) { return row.cells.size() > 1 && row.cells[0].empty(); };
  while (std::all_of(rows.begin(), rows.end(), starts_empty)) {
    for (Row& row : rows) row.cells.erase(row.cells.begin());
  }
}

int64_t count_cells(const std::vector<Row>& rows) {
  int64_t count = 0;
  for (const Row& row : rows) count += std::ssize(row.cells);
  return count;
}

Tensor parse_cells(const std::vector<Row>& rows, const Shape& shape, bool may_have_title) {
  std::vector<double> reals;
  std::vector<int64_t> integers;
  for (const Row& row : rows) {
    for (const std::string_view& cell : row.cells) {
      const std::string text = plain_number(cell);
      const std::optional<double> real = parse_real(text);
      if (!real) {
        refuse("line {}, column {} has {} where a number should be{}", row.line, &cell - row.cells.data() + 1,
               cell.empty() ? "nothing" : quote(cell.substr(0, 40)),
               may_have_title && &row == rows.data() && starts_with_word(row)
                   ? formatted(": if it is a title, give --skip-rows {}", row.line)
                   : "");
      }
      reals.push_back(*real);
      if (const std::optional<int64_t> integer = parse_integer(text)) integers.push_back(*integer);
    }
  }
  return integers.size() == reals.size() ? tensor_of(integers, shape) : tensor_of(reals, shape);
}

// Nothing unless the lines hold just that many numbers.
std::optional<Tensor> plain_list(const std::vector<Line>& lines, int64_t count) {
  const auto has_semicolon = [](const Line& line) { return line.text.find(';') != kNowhere; };
  const std::string_view separators = std::ranges::any_of(lines, has_semicolon) ? " \t;" : " \t,";
  std::vector<Row> rows;
  rows.reserve(lines.size());
  for (const Line& line : lines) rows.push_back({line.number, cells_of(line.text, separators)});
  const auto is_numeric = [](const Row& row) { return std::ranges::all_of(row.cells, is_number); };
  if (count_cells(rows) != count || !std::ranges::all_of(rows, is_numeric)) return std::nullopt;
  check_decimal_marks(rows, separators);
  return parse_cells(rows, {count}, false);
}

}  // namespace

NumberTable read_number_table(std::string_view content, std::optional<int> skip_rows,
                              std::optional<int64_t> count) {
  std::string text = number_text(content);
  // Lists as Python and JSON write them become a row each.
  const bool has_lists = text.find('[') == text.find_first_not_of(" \t\n") && !text.empty();
  if (has_lists)
    text = replace_all(replace_all(replace_all(replace_all(text, "\n", " "), "]", "\n"), "[", " "), ",", " ");
  const std::vector<Line> lines = lines_of(text, skip_rows.value_or(0));
  if (const auto list = count ? plain_list(lines, *count) : std::nullopt) return {*list};

  std::vector<Row> rows;
  std::string_view separator = kBlanks;
  // The last line of a wrapped list may hold one number and so no separator.
  for (size_t back = 1; back <= std::min<size_t>(2, lines.size()) && separator == kBlanks; ++back) {
    const std::string_view line = lines[lines.size() - back].text;
    if (back == 1 || !is_heading({0, cells_of(line, separator_of(line))})) separator = separator_of(line);
  }
  Row header{};
  for (const Line& line : lines) {
    Row row{line.number, cells_of(line.text, separator)};
    if (row.cells.empty()) continue;
    (rows.empty() && !skip_rows && is_heading(row) ? header : rows.emplace_back()) = std::move(row);
  }
  if (rows.empty()) refuse("it holds no numbers");
  if (rows[0].line != lines[0].number)
    print_note("a table's headings are passed over: its columns are taken in the order they stand");
  drop_empty_first_columns(rows);
  if (!skip_rows && !has_lists && !drop_row_labels(rows, header)) check_numbered_header(rows);
  check_decimal_marks(rows, separator);

  const size_t columns = rows[0].cells.size();
  const auto odd =
      std::find_if(rows.begin(), rows.end(), [&](const Row& row) { return row.cells.size() != columns; });
  const Shape shape =
      odd == rows.end() ? Shape{std::ssize(rows), static_cast<int64_t>(columns)} : Shape{count_cells(rows)};
  NumberTable table{.numbers = parse_cells(rows, shape, !skip_rows),
                    .has_header = header.cells.size() == columns};
  if (odd == rows.end()) return table;
  table.unequal_lines = formatted("line {} has {}, but line {} has {}", odd->line,
                                  counted(std::ssize(odd->cells), "number"), rows[0].line, columns);
  if (separator != kBlanks || has_lists) refuse("{}", table.unequal_lines);
  return table;
}

}  // namespace marquet::cli
