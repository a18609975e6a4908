// Making and taking apart strings.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "marquet/tensor.hpp"
#include "text/format.hpp"

namespace marquet::cli {

template <class... Args>
[[noreturn]] void refuse(Format<Args...> format, const Args&... args) {
  throw InvalidInput(formatted(format, args...));
}

std::string join(const std::vector<std::string>& items, std::string_view separator);
std::string quote(std::string_view name);
// A long list is cut short.
std::string quote_all(const std::vector<std::string>& names);
// Such as "1 node" and "2 nodes".
std::string counted(int64_t count, std::string_view noun, std::string_view plural = {});

// These pick a unit: "1.50 MiB", "25.6 M", "310 us".
std::string bytes_text(double bytes);
std::string metric_text(double count);
std::string seconds_text(double seconds);

std::vector<std::string_view> split(std::string_view text, char separator);
// Also takes no-break spaces off.
std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

// The length of the UTF-8 character at the start of `text`, or 0 if it doesn't start with one.
size_t character_length(std::string_view text);
bool is_utf8(std::string_view text);
// With control characters and stray bytes as escapes, so that a name can't steer a terminal.
std::string printable(std::string_view text);

inline bool is_digit(char character) { return character >= '0' && character <= '9'; }
// The whole text must be the number.
std::optional<double> parse_real(std::string_view text);
std::optional<int64_t> parse_integer(std::string_view text);

}  // namespace marquet::cli
