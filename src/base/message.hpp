#pragma once

// Messages and the errors that carry them: `invalid("axis ", axis, " is outside shape ", shape)`.

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "marquet/tensor.hpp"

namespace marquet {

// Prints in double quotes.
struct Quoted {
  std::string_view text;
};

// One part of a message. A list of integers prints as a shape: 1x3x?x?, or "scalar".
class Phrase {
 public:
  Phrase(const char* text) : Phrase(std::string_view(text)) {}
  Phrase(const std::string& text) : Phrase(std::string_view(text)) {}
  Phrase(std::string_view text) : kind_(Kind::kText), text_(text) {}
  Phrase(Quoted name) : kind_(Kind::kQuoted), text_(name.text) {}
  Phrase(DType dtype) : Phrase(dtype_name(dtype)) {}
  template <class T>
    requires std::is_integral_v<T>
  Phrase(T number) : kind_(Kind::kInteger), integer_(static_cast<int64_t>(number)) {}
  Phrase(double number) : kind_(Kind::kReal), real_(number) {}
  template <class Sizes>
    requires std::is_convertible_v<const Sizes&, std::span<const int64_t>>
  Phrase(const Sizes& shape) : kind_(Kind::kShape), shape_(shape) {}

  void append_to(std::string& message) const;

 private:
  enum class Kind : uint8_t { kText, kQuoted, kInteger, kReal, kShape };
  Kind kind_;
  std::string_view text_;
  std::span<const int64_t> shape_;
  int64_t integer_ = 0;
  double real_ = 0;
};

enum class Fault : uint8_t { kInvalidModel, kUnsupported, kInvalidInput, kLimit, kCancelled, kBackend };

std::string join_phrases(std::initializer_list<Phrase> phrases);
[[noreturn]] void throw_fault(Fault fault, std::initializer_list<Phrase> phrases);
Fault fault_of(const Error& error);

template <class... Parts>
std::string cat(const Parts&... parts) {
  return join_phrases({Phrase(parts)...});
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail(Fault fault, const Parts&... parts) {
  throw_fault(fault, {Phrase(parts)...});
}
template <class... Parts>
[[noreturn, gnu::cold]] void invalid(const Parts&... parts) {
  throw_fault(Fault::kInvalidModel, {Phrase(parts)...});
}
template <class... Parts>
[[noreturn, gnu::cold]] void unsupported(const Parts&... parts) {
  throw_fault(Fault::kUnsupported, {Phrase(parts)...});
}
// Throws InvalidModel unless the condition holds.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) invalid(parts...);
}

// "a", "b" and "c"; a long list is cut short.
std::string quoted_list(std::span<const std::string> names);

}  // namespace marquet
