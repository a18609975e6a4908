#include "columns.hpp"

#include <algorithm>
#include <clocale>
#include <cstdint>
#include <cwchar>
#include <utility>

#include "text.hpp"

namespace marquet::cli {
namespace {

struct Character {
  size_t bytes = 1;
  size_t width = 1;
};

// Names are UTF-8 whatever the user's locale is. Where the C library can't tell, too wide is the safe guess.
size_t width_of(char32_t code) {
  constexpr char32_t kFirstWide = 0x1100;
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  int width = -1;
  if (utf8 != nullptr) {
    const locale_t before = uselocale(utf8);
    width = wcwidth(static_cast<wchar_t>(code));
    uselocale(before);
  }
  return width >= 0 ? width : (code < kFirstWide ? 1 : 2);
}

Character first_of(std::string_view text) {
  const size_t bytes = character_length(text);
  if (bytes <= 1) return {};
  char32_t code = static_cast<uint8_t>(text[0]) & (0x7f >> bytes);
  for (const char next : text.substr(1, bytes - 1)) code = code << 6 | (next & 0x3f);
  return {.bytes = bytes, .width = width_of(code)};
}

// The longest start of the text that fits.
std::string_view start_of(std::string_view text, size_t width) {
  size_t end = 0;
  while (end < text.size()) {
    const Character next = first_of(text.substr(end));
    if (next.width > width) break;
    width -= next.width;
    end += next.bytes;
  }
  return text.substr(0, end);
}

}  // namespace

size_t width_of(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    const Character next = first_of(text);
    width += next.width;
    text.remove_prefix(next.bytes);
  }
  return width;
}

std::string shortened(std::string_view text, size_t width) {
  constexpr std::string_view kGap = "...";
  size_t left = width_of(text);
  if (left <= width) return std::string(text);
  if (width <= kGap.size()) return std::string(start_of(text, width));
  const std::string_view start = start_of(text, (width - kGap.size()) / 2);
  const size_t room = width - kGap.size() - width_of(start);
  while (!text.empty() && (left > room || first_of(text).width == 0)) {
    const Character next = first_of(text);
    left -= next.width;
    text.remove_prefix(next.bytes);
  }
  return formatted("{}{}{}", start, kGap, text);
}

std::vector<std::string> wrapped(std::string_view text, size_t width) {
  std::vector<std::string> lines;
  do {
    size_t end = start_of(text, width).size();
    if (end == 0 && !text.empty()) end = first_of(text).bytes;
    const size_t space = end == text.size() ? std::string_view::npos : text.rfind(' ', end);
    if (space != std::string_view::npos && space > 0) end = space;
    lines.emplace_back(text.substr(0, end));
    text.remove_prefix(end + (end == space ? 1 : 0));
  } while (!text.empty());
  return lines;
}

}  // namespace marquet::cli
