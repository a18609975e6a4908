// CSV and its kin, with a header that names the columns.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "marquet/tensor.hpp"

namespace marquet::cli {

class NamedTable {
 public:
  // The header is the line near the top, with the separator, that has the most of `names`. None if no line
  // has `fewest` of them. With `skip_rows`, only the line after those can be the header.
  static std::optional<NamedTable> find(std::string_view content, const std::vector<std::string>& names,
                                        size_t fewest, std::optional<int> skip_rows);
  // A table whose columns are taken in order, from the line after `skip_rows` on. It has no headings.
  static NamedTable without_header(std::string_view content, int skip_rows);

  const std::vector<std::string>& headings() const { return headings_; }
  size_t width() const { return width_; }

  // Each name's column, if it has one: by its exact heading, else as exporters spell that, else in any letter
  // case. Throws if that leaves a choice.
  std::vector<std::optional<size_t>> columns_of(const std::vector<std::string>& names) const;

  // A vector for each column, of its type. In one of floats, a missing value is NaN.
  std::vector<Tensor> read(const std::vector<size_t>& columns, const std::vector<DType>& types) const;

  struct Record {
    size_t line = 0;
    std::vector<std::string> cells{};
  };

 private:
  NamedTable() = default;
  void read_rows(std::string_view text, size_t line);
  std::string place(const Record& row, size_t column) const;
  Tensor read_strings(size_t column) const;
  Tensor read_numbers(size_t column, DType dtype) const;

  char separator_ = ',';
  size_t width_ = 0;
  bool is_padded_ = false;  // The header has spaces around its separators, so those around cells are no data.
  std::vector<std::string> headings_;
  std::vector<Record> rows_;
};

}  // namespace marquet::cli
