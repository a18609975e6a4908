#define FMT_HEADER_ONLY
#include "text/format.hpp"

#include <fmt/format.h>

namespace marquet {
namespace formatting {
namespace {

constexpr int kRealDigits = 7;

std::string text_of(Quoted name) { return formatted("\"{}\"", name.text); }
std::string text_of(Real real) { return significant(real.number, kRealDigits); }

std::string text_of(Sizes shape) {
  std::string text;
  for (const int64_t size : shape.sizes) {
    if (!text.empty()) text += 'x';
    text += size == -1 ? "?" : formatted("{}", size);
  }
  return text.empty() ? "scalar" : text;
}

}  // namespace

std::string render(const char* format, fmt::format_args arguments) { return fmt::vformat(format, arguments); }

template <class T>
fmt::appender Formatter<T>::format(const T& value, fmt::format_context& context) const {
  return fmt::format_to(context.out(), "{}", text_of(value));
}

template struct Formatter<Quoted>;
template struct Formatter<Real>;
template struct Formatter<Sizes>;

}  // namespace formatting

std::string significant(double value, int digits) { return fmt::format("{:.{}g}", value, digits); }
std::string decimals(double value, int digits) { return fmt::format("{:.{}f}", value, digits); }

}  // namespace marquet
