#include "files/number_table.hpp"

#include <algorithm>

#include "files/disk.hpp"
#include "tensors.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

struct Line {
  size_t number;
  std::string_view text;
};

struct Row {
  size_t line;
  std::vector<std::string_view> cells;
};

bool is_digit(char character) { return character >= '0' && character <= '9'; }

// Lines that hold something, without comments.
std::vector<Line> lines_of(std::string_view text, size_t skipped) {
  std::vector<Line> lines;
  size_t number = 0;
  for (std::string_view line : split(text, '\n')) {
    // A spreadsheet's #N/A or #DIV/0! is a missing value, not a comment.
    const size_t hash = line.find('#');
    const bool is_failed_cell = hash != kNowhere && line.find_first_of("/!?", hash) < line.find(' ', hash);
    if (!is_failed_cell) line = line.substr(0, hash);
    if (++number > skipped && line.find_first_not_of(" \t,;|\"\x1a") != kNowhere)
      lines.push_back({number, line});
  }
  return lines;
}

// Goes by the last line, which titles can't confuse. A comma beside another separator is a decimal comma.
char separator_of(std::string_view line) {
  std::string outside_quotes;
  const std::vector<std::string_view> pieces = split(trim(line), '"');
  for (size_t i = 0; i < pieces.size(); i += 2) outside_quotes += pieces[i];
  if (outside_quotes.find(",\t") != kNowhere) return ',';
  for (const char separator : {';', '|', '\t', ','}) {
    if (outside_quotes.find(separator) != kNowhere) return separator;
  }
  return ' ';
}

std::vector<std::string_view> cells_of(std::string_view line, char separator) {
  std::vector<std::string_view> cells;
  bool quoted = false;
  for (size_t start = 0, at = 0; at <= line.size(); ++at) {
    if (at < line.size()) {
      quoted ^= line[at] == '"';
      if (quoted || (line[at] != separator && (separator != ' ' || line[at] != '\t'))) continue;
    }
    std::string_view cell = trim(line.substr(start, at - start));
    if (cell.size() >= 2 && cell.front() == '"' && cell.back() == '"')
      cell = trim(cell.substr(1, cell.size() - 2));
    if (separator != ' ' || !cell.empty()) cells.push_back(cell);
    start = at + 1;
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

// As C writes numbers.
std::string plain(std::string_view cell) {
  const std::string lower = lower_case(cell);
  if (lower == "true" || lower == "false") return lower == "true" ? "1" : "0";
  return replace_all(lower, ",", ".");
}

bool is_number(std::string_view cell) { return parse_real(plain(cell)).has_value(); }

// No cell of a title or header starts as a number does, so a mistyped first row is not taken for one.
bool is_heading(const Row& row) {
  return std::none_of(row.cells.begin(), row.cells.end(), [](std::string_view cell) {
    return is_number(cell) || (cell.find_first_of("0123456789") != kNowhere &&
                               cell.find_first_not_of("0123456789 +-.,'e%$()") == kNowhere);
  });
}

// Whether a title holds a number, as in "Run 3", cannot be told when spaces part the cells.
bool starts_with_word(const Row& row) {
  return !row.cells.empty() && !row.cells[0].empty() &&
         std::isalpha(static_cast<uint8_t>(row.cells[0][0])) != 0 && !is_number(row.cells[0]);
}

// As in 1,234.
bool may_group_thousands(std::string_view cell) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  const size_t comma = cell.find(',');
  return comma >= 1 && comma <= 3 && cell[0] != '0' && cell.size() == comma + 4 &&
         std::all_of(cell.begin() + comma + 1, cell.end(), is_digit);
}

void check_commas(const std::vector<Row>& rows) {
  std::string with_comma;
  std::string with_point;
  bool is_settled = false;
  for (const Row& row : rows) {
    for (const std::string_view cell : row.cells) {
      const auto place = [&] { return cat(quote(cell), " on line ", row.line); };
      if (with_point.empty() && cell.find('.') != kNowhere) with_point = place();
      if (cell.find(',') == kNowhere) continue;
      if (with_comma.empty()) with_comma = place();
      is_settled = is_settled || !may_group_thousands(cell);
    }
  }
  if (!with_comma.empty() && (!is_settled || !with_point.empty())) {
    refuse("the comma in ", with_comma,
           " may mark decimals or thousands: write numbers with a decimal point and no grouping");
  }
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
  const bool is_numbered = first[0].empty() && counts_from_zero(first.subspan(1));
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
    refuse("line ", rows[0].line, " counts up from 0, so it may be a header or data: give --skip-rows ",
           rows[0].line, " to pass over it, or --skip-rows ", rows[0].line - 1, " to read it");
  }
}

void drop_empty_first_columns(std::vector<Row>& rows) {
  const auto starts_empty = [](const Row& row) { return !row.cells.empty() && row.cells[0].empty(); };
  while (std::all_of(rows.begin(), rows.end(), starts_empty)) {
    for (Row& row : rows) row.cells.erase(row.cells.begin());
  }
}

Tensor parse_cells(const std::vector<Row>& rows, const Shape& shape) {
  std::vector<double> reals;
  std::vector<int64_t> integers;
  for (const Row& row : rows) {
    for (const std::string_view& cell : row.cells) {
      const std::string text = plain(cell);
      const std::optional<double> real = parse_real(text);
      if (!real) {
        refuse("line ", row.line, ", column ", &cell - row.cells.data() + 1, " has ",
               cell.empty() ? "nothing" : quote(cell.substr(0, 40)), " where a number should be",
               &row == rows.data() && starts_with_word(row)
                   ? cat(": if it is a title, give --skip-rows ", row.line)
                   : "");
      }
      reals.push_back(*real);
      if (const std::optional<int64_t> integer = parse_integer(text)) integers.push_back(*integer);
    }
  }
  return integers.size() == reals.size() ? tensor_of(integers, shape) : tensor_of(reals, shape);
}

}  // namespace

Tensor read_number_table(std::string_view content, std::optional<int> skip_rows) {
  std::string text = replace_all(decode_text(content), "\u2212", "-");
  // Lists as Python and JSON write them become a row each.
  const bool has_lists = text.find('[') == text.find_first_not_of(" \t\n") && !text.empty();
  if (has_lists)
    text = replace_all(replace_all(replace_all(replace_all(text, "\n", " "), "]", "\n"), "[", " "), ",", " ");
  const std::vector<Line> lines = lines_of(text, skip_rows.value_or(0));

  std::vector<Row> rows;
  char separator = ' ';
  // The last line of a wrapped list may hold one number and so no separator.
  for (size_t back = 1; back <= std::min<size_t>(2, lines.size()) && separator == ' '; ++back) {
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
  check_commas(rows);

  const size_t columns = rows[0].cells.size();
  int64_t count = 0;
  for (const Row& row : rows) count += std::ssize(row.cells);
  const auto odd =
      std::find_if(rows.begin(), rows.end(), [&](const Row& row) { return row.cells.size() != columns; });
  Tensor table = parse_cells(
      rows, odd == rows.end() ? Shape{std::ssize(rows), static_cast<int64_t>(columns)} : Shape{count});
  if (odd != rows.end() && (separator != ' ' || has_lists)) {
    refuse("line ", odd->line, " has ", counted(std::ssize(odd->cells), "number"), ", but line ",
           rows[0].line, " has ", columns);
  }
  return table;
}

}  // namespace marquet::cli
