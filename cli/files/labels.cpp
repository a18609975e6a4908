#include "files/labels.hpp"

#include <algorithm>

#include "files/disk.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

using Names = std::vector<std::string>;

// Reads lines such as "0 person" and "1: bicycle". Their numbers start at 0 or 1 and rise, maybe with gaps.
std::optional<Names> numbered(const Names& lines, size_t classes) {
  Names names;
  for (const std::string& line : lines) {
    const size_t digits = line.find_first_not_of("0123456789");
    const size_t start = line.find_first_not_of(" \t:,;", digits);
    if (start == std::string::npos || start == digits) return std::nullopt;
    const int64_t index = parse_integer(line.substr(0, digits)).value_or(-1);
    if (index < std::ssize(names) || index > classes || (names.empty() && index > 1)) return std::nullopt;
    names.resize(index);
    names.push_back(line.substr(start));
  }
  if (names.size() == classes + 1 && names[0].empty()) names.erase(names.begin());
  return names;
}

}  // namespace

Labels::Labels(const std::string& path) {
  const std::string content = read_file(path);
  about(path, [&] {
    const std::string text = decode_text(content);
    for (const std::string_view line : split(text, '\n')) {
      if (!is_utf8(line)) refuse("line {} is not UTF-8: save the file as UTF-8", lines_.size() + 1);
      lines_.emplace_back(trim(line));
    }
    while (!lines_.empty() && (lines_.back().empty() || lines_.back() == "\x1a")) lines_.pop_back();
    if (lines_.empty()) refuse("it holds no labels");
  });
}

std::optional<Names> Labels::for_classes(size_t classes) const {
  Names filled = lines_;
  std::erase(filled, "");
  const Names candidates[] = {numbered(filled, classes).value_or(filled), filled, lines_};
  for (const Names& names : candidates) {
    if (names.size() == classes) return names;
    // TensorFlow's ImageNet list starts with a class that most other models lack.
    if (names.size() == classes + 1 && (lower_case(names[0]) == "background" || names[0] == "dummy")) {
      return Names(names.begin() + 1, names.end());
    }
  }
  return std::nullopt;
}

}  // namespace marquet::cli
