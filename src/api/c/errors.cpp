#include <new>

#include "api/c/c_api.hpp"

namespace marquet::c_api {
namespace {

thread_local std::string stored_message;
thread_local const char* last_message = "";

marquet_status status_of(const Error& error) {
  switch (fault_of(error)) {
    case Fault::kInvalidModel:
      return MARQUET_INVALID_MODEL;
    case Fault::kUnsupported:
      return MARQUET_UNSUPPORTED;
    case Fault::kInvalidInput:
      return MARQUET_INVALID_INPUT;
    case Fault::kLimit:
      return MARQUET_LIMIT_EXCEEDED;
    case Fault::kCancelled:
      return MARQUET_CANCELLED;
    case Fault::kBackend:
      return MARQUET_BACKEND_ERROR;
  }
  return MARQUET_ERROR;
}

marquet_status keep(const std::exception& error, marquet_status status) noexcept {
  try {
    stored_message = error.what();
    last_message = stored_message.c_str();
  } catch (const std::bad_alloc&) {
    last_message = "out of memory";
  }
  return status;
}

}  // namespace

marquet_status report_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return keep(error, status_of(error));
  } catch (const std::bad_alloc&) {
    last_message = "out of memory";
    return MARQUET_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    return keep(error, MARQUET_ERROR);
  } catch (...) {
    last_message = "a callback threw an exception";
    return MARQUET_ERROR;
  }
}

}  // namespace marquet::c_api

const char* marquet_last_error() { return marquet::c_api::last_message; }
