#pragma once

// Errors and their messages: `invalid("axis {} is outside shape {}", axis, shape)`.

#include <span>
#include <string>

#include "marquet/tensor.hpp"
#include "text/format.hpp"

namespace marquet {

enum class Fault : uint8_t { kInvalidModel, kUnsupported, kInvalidInput, kLimit, kCancelled, kBackend };

[[noreturn]] void throw_fault(Fault fault, const char* format, fmt::format_args arguments);
Fault fault_of(const Error& error);

template <class... Args>
[[noreturn, gnu::cold]] void fail(Fault fault, Format<Args...> format, const Args&... args) {
  throw_fault(fault, format.text, formatting::pack(formatting::shown(args)...));
}
template <class... Args>
[[noreturn, gnu::cold]] void invalid(Format<Args...> format, const Args&... args) {
  throw_fault(Fault::kInvalidModel, format.text, formatting::pack(formatting::shown(args)...));
}
template <class... Args>
[[noreturn, gnu::cold]] void unsupported(Format<Args...> format, const Args&... args) {
  throw_fault(Fault::kUnsupported, format.text, formatting::pack(formatting::shown(args)...));
}
// Throws InvalidModel unless the condition holds.
template <class... Args>
void require(bool condition, Format<Args...> format, const Args&... args) {
  if (!condition) invalid(format, args...);
}

// "a", "b" and "c"; a long list is cut short.
std::string quoted_list(std::span<const std::string> names);

}  // namespace marquet
