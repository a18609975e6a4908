#include "terminal.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <set>

#include "columns.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

constexpr const char* kBold = "1";
constexpr const char* kDim = "2";
constexpr const char* kRed = "1;31";
constexpr size_t kGap = 2;  // Before each of a table's columns.

bool progress_is_shown = false;

void write(FILE* stream, std::string_view text) {
  if (std::exchange(progress_is_shown, false)) std::fputs("\r\x1b[K", stderr);
  if (stream == stderr) std::fflush(stdout);
  std::fwrite(text.data(), 1, text.size(), stream);
}

std::string styled(FILE* stream, const char* style, const std::string& text) {
  const char* no_colour = std::getenv("NO_COLOR");
  if (isatty(fileno(stream)) == 0 || (no_colour != nullptr && *no_colour != '\0')) return text;
  return formatted("{}{}m{}{}", "\x1b[", style, text, "\x1b[0m");
}

}  // namespace

size_t terminal_width() {
  constexpr int64_t kUsual = 80;
  constexpr int64_t kLeast = 20;
  const char* variable = std::getenv("COLUMNS");
  int64_t width = parse_integer(variable == nullptr ? "" : variable).value_or(0);
  if (winsize size{}; width <= 0 && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0) width = size.ws_col;
  return width <= 0 ? kUsual : std::max(width, kLeast);
}

void print_line(std::string_view text) { write(stdout, printable(text) + "\n"); }
void print_heading(std::string_view text) { write(stdout, styled(stdout, kBold, printable(text)) + "\n"); }
void print_json(const Json& json) { write(stdout, json.dump(2) + "\n"); }

void print_error(std::string_view message) {
  write(stderr, styled(stderr, kRed, "error: "));
  for (const std::string_view line : split(message, '\n')) write(stderr, printable(line) + "\n");
}

void print_note(std::string_view message) {
  static std::set<std::string> printed;
  if (printed.emplace(message).second)
    write(stderr, styled(stderr, kDim, "note: " + printable(message)) + "\n");
}

void show_progress(size_t done, size_t total) {
  if (isatty(STDERR_FILENO) == 0) return;
  constexpr size_t kWidth = 30;
  const size_t filled = done * kWidth / total;
  write(stderr, done == total ? ""
                              : formatted("[{}{}] {}/{}", std::string(filled, '#'),
                                          std::string(kWidth - filled, '.'), done, total));
  progress_is_shown = done != total;
}

Table::Table(std::string alignments, std::vector<std::string> header)
    : alignments_(std::move(alignments)), has_header_(!header.empty()) {
  if (has_header_) add(std::move(header));
}

void Table::add(std::vector<std::string> row) {
  for (std::string& cell : row) cell = printable(cell);
  row.resize(alignments_.size());
  rows_.push_back(std::move(row));
}

std::vector<size_t> Table::widths(size_t most) const {
  std::vector<size_t> widths(alignments_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::clamp(width_of(row[i]), widths[i], most);
  }
  return widths;
}

void Table::print_row(const std::vector<std::string>& cells, const std::vector<size_t>& widths,
                      bool is_header) const {
  std::string line;
  for (size_t i = 0; i < cells.size(); ++i) {
    const std::string padding(widths[i] - std::min(widths[i], width_of(cells[i])), ' ');
    line.append(kGap, ' ').append(alignments_[i] == 'r' ? padding + cells[i] : cells[i] + padding);
  }
  line.erase(line.find_last_not_of(' ') + 1);
  write(stdout, (is_header ? styled(stdout, kDim, line) : line) + "\n");
}

void Table::print() const {
  // One very long name should not push every other row's cells off the screen.
  constexpr size_t kWidest = 60;
  const std::vector<size_t> columns = widths(kWidest);
  for (const auto& row : rows_) print_row(row, columns, has_header_ && &row == rows_.data());
}

void Table::print(size_t width, size_t most_lines) const {
  std::vector<size_t> columns = widths(width);
  // The widest give way, down to what any one character needs.
  constexpr size_t kNarrowest = 2;
  for (size_t total = std::accumulate(columns.begin(), columns.end(), kGap * columns.size()); total > width;
       --total) {
    size_t& widest = *std::ranges::max_element(columns);
    if (widest > kNarrowest) --widest;
  }
  for (const auto& row : rows_) {
    std::vector<std::vector<std::string>> lines;
    for (size_t i = 0; i < row.size(); ++i) {
      std::vector<std::string> parts =
          alignments_[i] == 'w' ? wrapped(row[i], columns[i]) : std::vector{row[i]};
      if (parts.size() > most_lines) {
        parts[most_lines - 1] = join({parts.begin() + most_lines - 1, parts.end()}, " ");
        parts.resize(most_lines);
      }
      if (lines.size() < parts.size()) lines.resize(parts.size(), std::vector<std::string>(row.size()));
      for (size_t line = 0; line < parts.size(); ++line) lines[line][i] = shortened(parts[line], columns[i]);
    }
    for (const auto& cells : lines) print_row(cells, columns, has_header_ && &row == rows_.data());
  }
}

}  // namespace marquet::cli
