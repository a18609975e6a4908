#pragma once

// What crosses the C boundary in both directions: errors, size-tagged structs and the host's table.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/message.hpp"
#include "graph/type.hpp"
#include "marquet/backend.h"

namespace marquet::plugin {

const marquet_host& host();
// Each part of the adapter fills in its own services.
void offer_cache(marquet_host& host);
void offer_descriptions(marquet_host& host);
void offer_inference(marquet_host& host);
void offer_lowering(marquet_host& host);
void offer_threads(marquet_host& host);

struct Failure {
  Fault fault = Fault::kBackend;
  std::string message;
  bool try_others = false;
};

// Frees the error.
Failure take(marquet_error* error);

// For a plugin that breaks the header's rules.
template <class... Args>
void expect(bool condition, Format<Args...> format, const Args&... args) {
  if (!condition) fail(Fault::kBackend, format, args...);
}

// A copy of a plugin's struct, with zeros for the members that it is too old to have.
template <class T>
T read_tagged(const T* given, const char* what) {
  constexpr size_t kMostBytes = 1 << 16;
  expect(given != nullptr, "{} is NULL", what);
  expect(given->size > sizeof(size_t) && given->size <= kMostBytes && given->size % alignof(T) == 0,
         "{} has size {}, which can't be the sizeof its struct", what, given->size);
  T copy{};
  std::memcpy(&copy, given, std::min(given->size, sizeof copy));
  return copy;
}

template <class T>
std::span<const T> read_array(const T* items, int64_t count, const char* what) {
  constexpr int64_t kMostItems = 1 << 24;
  expect(count >= 0 && count <= kMostItems, "there can't be {} {}", count, what);
  expect(count == 0 || items != nullptr, "the array of {} {} is NULL", count, what);
  return {items, static_cast<size_t>(count)};
}

// Keeps the first exception from a plugin's calls to the host, which can't throw through the plugin.
class Guard {
 public:
  template <class Call>
  auto operator()(Call call) noexcept -> decltype(call()) {
    try {
      if (!caught_) return call();
    } catch (...) {
      caught_ = std::current_exception();
    }
    return decltype(call())();
  }

  void rethrow() const {
    if (caught_) std::rethrow_exception(caught_);
  }

 private:
  std::exception_ptr caught_;
};

// Whether a model has given up on a backend whose device failed. Thread-safe once it is shared.
class Loss {
 public:
  // Until then, record() does nothing. `count` rises by one at the loss.
  void allow(std::shared_ptr<std::atomic<int>> count) { count_ = std::move(count); }
  void record(const std::string& cause);
  // Empty while the backend is in use.
  std::string reason() const;

 private:
  std::shared_ptr<std::atomic<int>> count_;
  std::string reason_;
};

// A plugin's backend, which ends when the last thing that it made has.
struct Instance {
  Instance(std::string backend_name, const marquet_backend& given, std::shared_ptr<marquet_cache> its_cache)
      : name(std::move(backend_name)), table(given), cache(std::move(its_cache)) {}
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() {
    if (table.destroy != nullptr) table.destroy(table.self);
  }

  // Frees the error and throws it, unless it is null, with the backend's name in front.
  void check(marquet_error* error) const;

  const std::string name;
  const marquet_backend table;
  const std::shared_ptr<marquet_cache> cache;
  mutable Loss loss;
};

using InstancePtr = std::shared_ptr<const Instance>;

inline bool is_power_of_two(int64_t number) { return number > 0 && (number & (number - 1)) == 0; }

// A type that a plugin gives, whose rank and sizes may be unknown.
TensorType read_type(int32_t dtype, int64_t rank, const int64_t* shape);

}  // namespace marquet::plugin
