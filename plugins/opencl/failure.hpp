#pragma once

// Inside the plugin, errors are exceptions. They become the host's errors at its edge.

#include <marquet/backend.h>

#include <new>
#include <stdexcept>
#include <string>

#include "text/format.hpp"

namespace opencl {

using marquet::formatted;

inline const marquet_host* host = nullptr;

// Faults that another backend might not have.
constexpr int32_t kDeviceFailed = MARQUET_FAULT_BACKEND | MARQUET_FAULT_TRY_OTHERS;
constexpr int32_t kDeviceFull = MARQUET_FAULT_LIMIT | MARQUET_FAULT_TRY_OTHERS;

struct Failure : std::runtime_error {
  Failure(int32_t kind, const std::string& message) : std::runtime_error(message), fault(kind) {}
  int32_t fault;
};

// While lowering, this gives the node to the next backend.
template <class... Args>
void need(bool condition, marquet::Format<Args...> format, const Args&... args) {
  if (!condition) throw Failure(MARQUET_FAULT_UNSUPPORTED, formatted(format, args...));
}

template <class Body>
marquet_error* guarded(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Failure& failure) {
    return host->error(failure.fault, "%s", failure.what());
  } catch (const std::bad_alloc&) {
    return host->error(MARQUET_FAULT_LIMIT, "out of host memory");
  } catch (const std::exception& error) {
    return host->error(MARQUET_FAULT_BACKEND, "%s", error.what());
  }
}

}  // namespace opencl
