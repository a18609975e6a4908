// All that the program prints. Colour and progress appear only on a terminal.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "json.hpp"

namespace marquet::cli {

// What COLUMNS says, or else the terminal on standard output, or else 80.
size_t terminal_width();

// To standard output. Text is made printable.
void print_line(std::string_view text = {});
void print_heading(std::string_view text);
void print_json(const Json& json);

// To standard error. A note is printed once, however often it is given.
void print_error(std::string_view message);
void print_note(std::string_view message);

// Shows how far a long job has come, until anything else is printed or `done` reaches `total`.
void show_progress(size_t done, size_t total);

class Table {
 public:
  // One letter per column: l aligns left, r right, and w is l with cells that may wrap.
  explicit Table(std::string alignments, std::vector<std::string> header = {});

  void add(std::vector<std::string> row);
  void print() const;
  // With no line wider than this. Cells that don't fit lose their middles.
  void print(size_t width, size_t most_lines = SIZE_MAX) const;

 private:
  std::vector<size_t> widths(size_t most) const;
  void print_row(const std::vector<std::string>& cells, const std::vector<size_t>& widths,
                 bool is_header) const;

  std::string alignments_;
  bool has_header_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace marquet::cli
