#include "backends/plugin_host/boundary.hpp"

#include <cstdarg>
#include <cstdio>
#include <new>

#include "base/dims.hpp"
#include "base/os/locks.hpp"

// Of a fixed size, so that making one can't throw.
struct marquet_error {
  int32_t fault;
  char message[4096];
};

namespace marquet::plugin {
namespace {

marquet_error* out_of_memory() {
  static marquet_error error;
  return &error;
}

marquet_error* make_error(int32_t fault, const char* format, ...) {
  auto* error = new (std::nothrow) marquet_error;
  if (error == nullptr) return out_of_memory();
  error->fault = fault;
  error->message[0] = 0;
  va_list arguments;
  va_start(arguments, format);
  if (format != nullptr) std::vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
  return error;
}

void discard(marquet_error* error) {
  if (error != out_of_memory()) delete error;
}

Fault fault_numbered(int32_t number) {
  switch (number) {
    case MARQUET_FAULT_INVALID_MODEL:
      return Fault::kInvalidModel;
    case MARQUET_FAULT_UNSUPPORTED:
      return Fault::kUnsupported;
    case MARQUET_FAULT_INVALID_INPUT:
      return Fault::kInvalidInput;
    case MARQUET_FAULT_LIMIT:
      return Fault::kLimit;
    default:
      return Fault::kBackend;
  }
}

}  // namespace

const marquet_host& host() {
  return made_once([] {
    marquet_host services{};
    services.size = sizeof services;
    services.abi = MARQUET_PLUGIN_ABI;
    services.error = make_error;
    services.discard = discard;
    offer_cache(services);
    offer_descriptions(services);
    offer_inference(services);
    offer_lowering(services);
    offer_threads(services);
    return services;
  });
}

Failure take(marquet_error* error) {
  if (error == out_of_memory()) throw std::bad_alloc();
  const std::unique_ptr<marquet_error> owned(error);
  return {fault_numbered(error->fault & ~MARQUET_FAULT_TRY_OTHERS),
          error->message[0] == 0 ? "it gives no reason" : error->message,
          (error->fault & MARQUET_FAULT_TRY_OTHERS) != 0};
}

void Loss::record(const std::string& cause) {
  const BriefLock lock(this);
  if (!count_ || !reason_.empty()) return;
  reason_ = formatted("it was given up after a failure: {}", cause);
  ++*count_;
}

std::string Loss::reason() const {
  const BriefLock lock(this);
  return reason_;
}

void Instance::check(marquet_error* error) const {
  if (error == nullptr) return;
  const Failure failure = take(error);
  if (failure.try_others) loss.record(failure.message);
  fail(failure.fault, "backend {}: {}", name, failure.message);
}

TensorType read_type(int32_t dtype, int64_t rank, const int64_t* shape) {
  const std::optional<DType> known = dtype_numbered(dtype);
  expect(known.has_value(), "there is no element type {}", dtype);
  if (rank == kUnknown) return TensorType(*known);
  expect(rank <= kMaxRank, "a tensor can't have {} axes", rank);
  const std::span<const int64_t> sizes = read_array(shape, rank, "axes");
  for (const int64_t size : sizes) expect(size >= kUnknown, "an axis can't have size {}", size);
  return {*known, Shape(sizes.begin(), sizes.end())};
}

}  // namespace marquet::plugin
