#pragma once

// Text from {fmt}'s format strings: `formatted("axis {} is outside shape {}", axis, shape)`.
//
// The library, the programs and the plugins each link their own hidden copy of format.cpp, which holds all of
// {fmt}'s code. So none needs libfmt, and calls to fmt::format from other files don't link.

#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "marquet/tensor.hpp"
#include "text/fmt_core.hpp"

namespace marquet {

// Prints in double quotes.
struct Quoted {
  std::string_view text;
};

namespace formatting {

struct Real {
  double number;
};
struct Sizes {
  std::span<const int64_t> sizes;
};

// What each type of argument prints as. Having so few keeps down the number of templates to instantiate.
inline fmt::string_view shown(std::string_view text) { return {text.data(), text.size()}; }
inline fmt::string_view shown(DType dtype) { return shown(dtype_name(dtype)); }
inline Quoted shown(Quoted name) { return name; }
// A bool or a char is a number too.
template <class T>
  requires std::is_integral_v<T>
auto shown(T number) {
  return static_cast<std::conditional_t<std::is_same_v<T, uint64_t>, uint64_t, int64_t>>(number);
}
// With seven significant digits.
inline Real shown(double number) { return {number}; }
// As a shape: 1x3x?x?, or "scalar".
template <class T>
  requires std::is_convertible_v<const T&, std::span<const int64_t>>
Sizes shown(const T& shape) {
  return {shape};
}

template <class T>
using Shown = decltype(shown(std::declval<const T&>()));

// The result points at the arguments.
template <class... Ts>
auto pack(const Ts&... arguments) {
  return fmt::make_format_args(arguments...);
}

std::string render(const char* format, fmt::format_args arguments);

// Never defined. The compiler's error names it.
void format_string_has_fewer_fields_than_arguments();

template <class... Ts>
struct Checked {
  consteval Checked(const char* format) : text(format) {
    [[maybe_unused]] const fmt::format_string<Ts...> checked(format);
    // {fmt} would drop the spare arguments without a word.
    size_t fields = 0;
    for (; *format != '\0'; ++format) fields += *format == '{' ? 1 : 0;
    if (fields < sizeof...(Ts)) format_string_has_fewer_fields_than_arguments();
  }

  const char* text;
};

// For the types above, which take no format specification.
template <class T>
struct Formatter {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  fmt::appender format(const T& value, fmt::format_context& context) const;
};

}  // namespace formatting

// A format string, checked against its arguments at compile time.
template <class... Args>
using Format = formatting::Checked<formatting::Shown<Args>...>;

template <class... Args>
std::string formatted(Format<Args...> format, const Args&... args) {
  return formatting::render(format.text, formatting::pack(formatting::shown(args)...));
}

// As printf's %.*g and %.*f, whatever the locale.
std::string significant(double value, int digits);
std::string decimals(double value, int digits);

}  // namespace marquet

template <>
struct fmt::formatter<marquet::Quoted> : marquet::formatting::Formatter<marquet::Quoted> {};
template <>
struct fmt::formatter<marquet::formatting::Real> : marquet::formatting::Formatter<marquet::formatting::Real> {
};
template <>
struct fmt::formatter<marquet::formatting::Sizes>
    : marquet::formatting::Formatter<marquet::formatting::Sizes> {};
