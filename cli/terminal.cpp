#include "terminal.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>

#include "text.hpp"

namespace marquet::cli {
namespace {

constexpr const char* kBold = "1";
constexpr const char* kDim = "2";
constexpr const char* kRed = "1;31";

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

size_t width_of(const std::string& text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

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

void Table::print() const {
  // One very long name should not push every other row's cells off the screen.
  constexpr size_t kWidest = 60;
  std::vector<size_t> widths(alignments_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::clamp(width_of(row[i]), widths[i], kWidest);
  }
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - std::min(widths[i], width_of(row[i])), ' ');
      line += "  " + (alignments_[i] == 'r' ? padding + row[i] : row[i] + padding);
    }
    line.erase(line.find_last_not_of(' ') + 1);
    write(stdout, (has_header_ && &row == rows_.data() ? styled(stdout, kDim, line) : line) + "\n");
  }
}

}  // namespace marquet::cli
