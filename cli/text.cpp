#include "text.hpp"

#include <cctype>
#include <charconv>

namespace marquet::cli {
namespace {

std::string with_unit(double value, double step, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= step;
  const bool is_whole = unit == units.begin() && value == static_cast<double>(static_cast<int64_t>(value));
  return decimals(value, is_whole || value >= 99.95 ? 0 : (value >= 9.995 ? 1 : 2)) + *unit;
}

template <class Number>
std::optional<Number> parse(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

}  // namespace

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string joined;
  for (const std::string& item : items) joined.append(&item == items.data() ? "" : separator).append(item);
  return joined;
}

std::string quote(std::string_view name) { return formatted("\"{}\"", name); }

std::string quote_all(const std::vector<std::string>& names) {
  constexpr size_t kMost = 12;
  std::vector<std::string> quoted;
  for (size_t i = 0; i < std::min(names.size(), kMost); ++i) quoted.push_back(quote(names[i]));
  if (names.size() > kMost) quoted.push_back(formatted("and {} more", names.size() - kMost));
  return names.empty() ? "none" : join(quoted, ", ");
}

std::string counted(int64_t count, std::string_view noun, std::string_view plural) {
  if (count == 1) return formatted("1 {}", noun);
  return plural.empty() ? formatted("{} {}s", count, noun) : formatted("{} {}", count, plural);
}

std::string bytes_text(double bytes) { return with_unit(bytes, 1024, {" B", " KiB", " MiB", " GiB"}); }
std::string metric_text(double count) { return with_unit(count, 1000, {" ", " k", " M", " G", " T"}); }
std::string seconds_text(double seconds) { return with_unit(seconds * 1e6, 1000, {" us", " ms", " s"}); }

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos; text.remove_prefix(end + 1)) {
    parts.push_back(text.substr(0, end));
  }
  parts.push_back(text);
  return parts;
}

std::string_view trim(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\u00a0"}) {
      while (text.starts_with(space)) text.remove_prefix(space.size());
      while (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& character : lower) character = static_cast<char>(std::tolower(static_cast<uint8_t>(character)));
  return lower;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = 0; (at = text.find(from)) != std::string_view::npos;
       text.remove_prefix(at + from.size())) {
    result.append(text.substr(0, at)).append(to);
  }
  return result.append(text);
}

size_t character_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return 1;
  const size_t length = lead < 0xe0 ? 2 : (lead < 0xf0 ? 3 : 4);
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
  }
  return length;
}

bool is_utf8(std::string_view text) {
  while (!text.empty() && character_length(text) > 0) text.remove_prefix(character_length(text));
  return text.empty();
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto lead = static_cast<uint8_t>(text.front());
    const size_t length = character_length(text);
    const bool escaped =
        length == 0 || lead < 0x20 || lead == 0x7f || (lead == 0xc2 && static_cast<uint8_t>(text[1]) < 0xa0);
    result += escaped ? formatted("\\x{:02x}", lead) : text.substr(0, length);
    text.remove_prefix(escaped ? 1 : length);
  }
  return result;
}

std::optional<double> parse_real(std::string_view text) { return parse<double>(text); }
std::optional<int64_t> parse_integer(std::string_view text) { return parse<int64_t>(text); }

}  // namespace marquet::cli
