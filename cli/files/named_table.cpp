#include "files/named_table.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "files/cells.hpp"
#include "files/disk.hpp"
#include "tensors.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

using Names = std::vector<std::string>;
using Record = NamedTable::Record;

constexpr std::string_view kSeparators = ",;\t|";
// The titles and remarks that may stand above a header.
constexpr size_t kMostTitles = 30;
constexpr size_t kLongestShown = 40;

// Splits text into records, as RFC 4180 does. Quotes that don't span a whole cell are part of it. With '\n'
// for a separator, each record has one cell.
class Records {
 public:
  Records(std::string_view text, char separator, size_t line)
      : rest_(text), ends_{separator, '\n'}, line_(line) {}

  bool done() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }
  size_t line() const { return line_; }
  // The line of a quote that opens a cell and is never closed, or 0.
  size_t open_quote() const { return open_quote_; }

  Record next() {
    Record record{.line = line_};
    for (bool more = true; more;) {
      record.cells.push_back(cell());
      more = rest_.starts_with(ends_[0]) && ends_[0] != '\n';
      if (!rest_.empty()) rest_.remove_prefix(1);
    }
    ++line_;
    return record;
  }

 private:
  std::string cell() {
    if (std::optional<std::string> text = quoted_cell()) return std::move(*text);
    const std::string_view text = rest_.substr(0, rest_.find_first_of(ends_));
    rest_.remove_prefix(text.size());
    return std::string(text);
  }

  std::optional<std::string> quoted_cell() {
    const size_t open = rest_.find_first_not_of(' ');
    if (open == kNowhere || rest_[open] != '"' || open_quote_ != 0) return std::nullopt;
    size_t close = rest_.find('"', open + 1);
    while (close != kNowhere && rest_.substr(close).starts_with("\"\"")) close = rest_.find('"', close + 2);
    if (close == kNowhere) {
      open_quote_ = line_;
      return std::nullopt;
    }
    const size_t end = std::min(rest_.find_first_not_of(' ', close + 1), rest_.size());
    if (end < rest_.size() && ends_.find(rest_[end]) == kNowhere) return std::nullopt;
    const std::string_view inside = rest_.substr(open + 1, close - open - 1);
    line_ += std::ranges::count(inside, '\n');
    rest_.remove_prefix(end);
    return replace_all(inside, "\"\"", "\"");
  }

  std::string_view rest_;
  std::string ends_;
  size_t line_;
  size_t open_quote_ = 0;
};

bool is_blank(std::string_view cell) { return trim(cell).empty(); }

std::string_view after_lines(std::string_view text, int count) {
  for (; count > 0 && !text.empty(); --count)
    text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  return text;
}

// skl2onnx makes an underscore of all but letters and digits, and puts one before a leading digit.
std::string as_exported(std::string_view name, bool in_lower_case) {
  std::string result = !name.empty() && is_digit(name[0]) ? "_" : "";
  while (!name.empty()) {
    utf8proc_int32_t code = '_';
    const auto length =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(name.data()), std::ssize(name), &code);
    name.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
    const char category = length > 0 ? utf8proc_category_string(code)[0] : 'C';
    if (category != 'L' && category != 'N') code = '_';
    uint8_t bytes[4];
    const auto size = utf8proc_encode_char(in_lower_case ? utf8proc_tolower(code) : code, bytes);
    result.append(reinterpret_cast<const char*>(bytes), size);
  }
  return result;
}

// From the strictest way to compare a heading with a name to the loosest.
enum class Spelling : uint8_t { kExact, kExported, kTrimmed, kAnyCase };

std::string spelt(std::string_view name, Spelling spelling) {
  if (spelling == Spelling::kExact) return std::string(name);
  return as_exported(spelling == Spelling::kExported ? name : trim(name), spelling == Spelling::kAnyCase);
}

size_t names_in(const Record& record, const std::set<std::string>& names) {
  std::set<std::string> found;
  for (const std::string& cell : record.cells) {
    for (const std::string& key : {as_exported(cell, true), as_exported(trim(cell), true)}) {
      if (names.contains(key)) found.insert(key);
    }
  }
  return found.size();
}

}  // namespace

std::optional<NamedTable> NamedTable::find(std::string_view content, const Names& names, size_t fewest,
                                           std::optional<int> skip_rows) {
  const std::string whole = decode_text(content);
  const std::string_view text = after_lines(whole, skip_rows.value_or(0));
  std::set<std::string> keys;
  for (const std::string& name : names) keys.insert(as_exported(name, true));

  NamedTable table;
  size_t most = std::max<size_t>(fewest, 1) - 1;
  std::optional<Records> below;
  for (const char separator : kSeparators) {
    Records records(text, separator, skip_rows.value_or(0) + 1);
    for (size_t i = 0; i <= (skip_rows ? 0 : kMostTitles) && !records.done(); ++i) {
      Record record = records.next();
      const size_t count = names_in(record, keys);
      if (count <= most) continue;
      most = count;
      table.separator_ = separator;
      table.headings_ = std::move(record.cells);
      below = records;
    }
  }
  if (!below) return std::nullopt;
  Names& headings = table.headings_;
  while (headings.size() > 1 && is_blank(headings.back())) headings.pop_back();
  table.width_ = headings.size();
  const auto found_exactly = [&](const std::string& heading) {
    return heading == trim(heading) || !keys.contains(as_exported(trim(heading), true)) ||
           keys.contains(as_exported(heading, true));
  };
  table.is_padded_ = !std::ranges::all_of(headings, found_exactly);
  table.read_rows(below->rest(), below->line());
  if (table.rows_.empty()) refuse("it has a header, but no rows below it");
  const Record& last = table.rows_.back();
  if (const std::string first = lower_case(trim(last.cells[0])); first.starts_with("total") || first == "sum")
    print_note(
        formatted("a table's line {} may hold its totals, but is read as a row like the others", last.line));
  return table;
}

NamedTable NamedTable::without_header(std::string_view content, int skip_rows) {
  const std::string whole = decode_text(content);
  std::string_view text = after_lines(whole, skip_rows);
  const std::string_view filled = text.substr(std::min(text.find_first_not_of(" \n"), text.size()));
  NamedTable table;
  for (const char separator : kSeparators) {
    const size_t width = Records(filled, separator, 1).next().cells.size();
    if (width <= table.width_) continue;
    table.width_ = width;
    table.separator_ = separator;
  }
  table.read_rows(text, skip_rows + 1);
  if (table.rows_.empty()) refuse("it has no rows");
  return table;
}

void NamedTable::read_rows(std::string_view text, size_t line) {
  // Old Windows programs end a file with Ctrl-Z.
  if (text.ends_with('\x1a')) text.remove_suffix(1);
  bool has_empty_row = false;
  for (Records records(text, width_ > 1 ? separator_ : '\n', line); !records.done();) {
    // A table of one column has "" for an empty cell, to tell it from a blank line.
    const bool has_empty_cell = width_ == 1 && records.rest().starts_with("\"\"");
    Record row = records.next();
    if (records.open_quote() != 0) refuse("line {} opens a quote that is never closed", records.open_quote());
    if (!has_empty_cell && std::ranges::all_of(row.cells, is_blank)) {
      has_empty_row |= row.cells.size() > 1;
      continue;
    }
    while (row.cells.size() > width_ && is_blank(row.cells.back())) row.cells.pop_back();
    if (row.cells.size() != width_) {
      refuse("line {} has {}, but the {} has {}{}", row.line, counted(std::ssize(row.cells), "cell"),
             headings_.empty() ? "first row" : "header", width_,
             row.cells.size() > width_ ? formatted(": a cell with {} in it needs quotes around it",
                                                   separator_ == '\t' ? "a tab" : quote({&separator_, 1}))
                                       : "");
    }
    if (std::exchange(has_empty_row, false))
      print_note("a table's rows in which every cell is empty are passed over");
    rows_.push_back(std::move(row));
  }
}

std::vector<std::optional<size_t>> NamedTable::columns_of(const Names& names) const {
  std::vector<std::optional<size_t>> columns(names.size());
  std::vector<bool> taken(headings_.size());
  for (const Spelling spelling :
       {Spelling::kExact, Spelling::kExported, Spelling::kTrimmed, Spelling::kAnyCase}) {
    std::map<std::string, std::vector<size_t>> free;
    for (size_t column = 0; column < headings_.size(); ++column) {
      if (!taken[column]) free[spelt(headings_[column], spelling)].push_back(column);
    }
    for (size_t i = 0; i < names.size(); ++i) {
      const auto found = columns[i] ? free.end() : free.find(spelt(names[i], spelling));
      if (found == free.end()) continue;
      const std::vector<size_t>& rivals = found->second;
      if (rivals.size() > 1) {
        refuse("input {} could be column {}, {}, or column {}, {}: rename one of them", quote(names[i]),
               rivals[0] + 1, quote(headings_[rivals[0]]), rivals[1] + 1, quote(headings_[rivals[1]]));
      }
      if (taken[rivals[0]]) {
        const size_t other = std::ranges::find(columns, std::optional(rivals[0])) - columns.begin();
        refuse("column {} could be for input {} or for {}", quote(headings_[rivals[0]]), quote(names[other]),
               quote(names[i]));
      }
      columns[i] = rivals[0];
      taken[rivals[0]] = true;
    }
  }
  return columns;
}

std::string NamedTable::place(const Record& row, size_t column) const {
  return formatted("line {}, column {}", row.line,
                   headings_.empty() ? std::to_string(column + 1) : quote(trim(headings_[column])));
}

Tensor NamedTable::read_strings(size_t column) const {
  Names texts;
  texts.reserve(rows_.size());
  bool has_spaces = false;
  for (const Record& row : rows_) {
    const std::string& cell = row.cells[column];
    if (!is_utf8(cell)) refuse("{} is not UTF-8: save the file as UTF-8", place(row, column));
    texts.emplace_back(is_padded_ ? trim(cell) : cell);
    if (!has_spaces && texts.back() != trim(cell)) {
      has_spaces = true;
      print_note(formatted("{} has spaces around its text, which the model gets too", place(row, column)));
    }
  }
  return Tensor::strings(texts, {std::ssize(texts)});
}

Tensor NamedTable::read_numbers(size_t column, DType dtype) const {
  const auto refuse_cell = [&](const Record& row, const std::string& cause) {
    const std::string_view cell = trim(row.cells[column]);
    refuse("{} has {}{}", place(row, column), cell.empty() ? "nothing" : quote(cell.substr(0, kLongestShown)),
           cause);
  };
  std::vector<double> reals;
  std::vector<int64_t> integers;  // They stay exact, which they might not as doubles.
  for (const Record& row : rows_) {
    const std::string_view cell = trim(row.cells[column]);
    const std::string text = plain_number(cell);
    const std::optional<double> real = parse_real(text);
    if (!real && !cell.empty() && !marks_missing_value(cell)) refuse_cell(row, " where a number should be");
    reals.push_back(real.value_or(NAN));
    if (is_real(dtype)) continue;
    if (std::isnan(reals.back()))
      refuse_cell(row, formatted(", and {} has no way to mark a missing value: fill it in", dtype));
    const bool is_whole = *real == std::floor(*real) && std::abs(*real) <= 0x1p53;
    const std::optional<int64_t> integer = parse_integer(text);
    if (!integer && !is_whole) refuse_cell(row, formatted(", which doesn't fit {}", dtype));
    integers.push_back(integer ? *integer : static_cast<int64_t>(*real));
  }
  const Shape shape{std::ssize(rows_)};
  const Tensor wide = is_real(dtype) ? tensor_of(reals, shape) : tensor_of(integers, shape);
  Tensor result = cast(wide, dtype);
  if (const std::optional<size_t> row = first_misfit(wide, result))
    refuse_cell(rows_[*row], formatted(", which doesn't fit {}", dtype));
  return result;
}

std::vector<Tensor> NamedTable::read(const std::vector<size_t>& columns,
                                     const std::vector<DType>& types) const {
  std::vector<Row> numbers;
  for (const Record& record : rows_) {
    Row& row = numbers.emplace_back(Row{record.line, {}});
    for (size_t i = 0; i < columns.size(); ++i) {
      const std::string_view cell = trim(record.cells[columns[i]]);
      const bool has_mark = types[i] != DType::kString && cell.find_first_of(",.") != kNowhere;
      if (has_mark && parse_real(plain_number(cell))) row.cells.push_back(cell);
    }
  }
  check_decimal_marks(numbers, {&separator_, 1});
  std::vector<Tensor> tensors;
  tensors.reserve(columns.size());
  for (size_t i = 0; i < columns.size(); ++i)
    tensors.push_back(types[i] == DType::kString ? read_strings(columns[i])
                                                 : read_numbers(columns[i], types[i]));
  return tensors;
}

}  // namespace marquet::cli
