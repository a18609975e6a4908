#pragma once

// Inside a plugin, errors are exceptions. They become the host's errors at its edge.

#include <marquet/backend.h>

#include <algorithm>
#include <charconv>
#include <exception>
#include <iterator>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace marquet::kit {

// The host's services, for what the kit doesn't wrap. plugin() sets it.
inline const marquet_host* host = nullptr;

// Faults that another backend might not have.
inline constexpr int32_t kDeviceFailed = MARQUET_FAULT_BACKEND | MARQUET_FAULT_TRY_OTHERS;
inline constexpr int32_t kDeviceFull = MARQUET_FAULT_LIMIT | MARQUET_FAULT_TRY_OTHERS;

// Puts each argument, which is text or a number, in place of the next "{}".
template <class... Args>
std::string message(std::string_view format, const Args&... args) {
  std::string text;
  [[maybe_unused]] const auto substitute = [&]<class T>(const T& argument) {
    const size_t place = std::min(format.find("{}"), format.size());
    text += format.substr(0, place);
    format.remove_prefix(std::min(place + 2, format.size()));
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      char digits[32];
      text.append(digits, std::to_chars(digits, std::end(digits), +argument).ptr);
    } else {
      text += argument;
    }
  };
  (substitute(args), ...);
  return text += format;
}

struct Failure : std::runtime_error {
  Failure(int32_t kind, const std::string& text) : std::runtime_error(text), fault(kind) {}
  int32_t fault;  // A MARQUET_FAULT.
};

template <class... Args>
[[noreturn]] void fail(int32_t fault, std::string_view format, const Args&... args) {
  throw Failure(fault, message(format, args...));
}

// In Backend::supports() or Lowering::attempt(), these give the node to the next backend, with this reason.
template <class... Args>
[[noreturn]] void refuse(std::string_view format, const Args&... args) {
  fail(MARQUET_FAULT_UNSUPPORTED, format, args...);
}
template <class... Args>
void need(bool condition, std::string_view format, const Args&... args) {
  if (!condition) refuse(format, args...);
}

// Calls the body, and returns what it throws as an error of the host's.
template <class Body>
marquet_error* guarded(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Failure& failure) {
    return host->error(failure.fault, "%s", failure.what());
  } catch (const std::bad_alloc&) {
    return host->error(MARQUET_FAULT_LIMIT, "out of host memory");
  } catch (const std::exception& error) {
    return host->error(MARQUET_FAULT_BACKEND, "%s", error.what());
  } catch (...) {
    return host->error(MARQUET_FAULT_BACKEND, "it threw something that is no std::exception");
  }
}

// The way back, for a service that calls the plugin in turn: the callback's exception crosses the host as an
// error, and is thrown again on this side.
class Relay {
 public:
  // For the callback.
  template <class Body>
  marquet_error* call(const Body& body) noexcept {
    try {
      body();
      return nullptr;
    } catch (...) {
      thrown_ = std::current_exception();
    }
    return guarded([&] { std::rethrow_exception(thrown_); });
  }

  // Takes what the service returned.
  void check(marquet_error* error) const {
    if (error == nullptr) return;
    host->discard(error);
    if (thrown_) std::rethrow_exception(thrown_);
    // The host reports its own faults, with their causes, when lower() returns.
    fail(MARQUET_FAULT_BACKEND, "a call to the host failed");
  }

 private:
  std::exception_ptr thrown_;
};

}  // namespace marquet::kit
