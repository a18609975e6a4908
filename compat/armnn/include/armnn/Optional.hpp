#pragma once

#include <memory>
#include <utility>

#include "armnn/Exceptions.hpp"

namespace armnn {

struct EmptyOptional {};
struct ConstructInPlace {};
#define CONSTRUCT_IN_PLACE armnn::ConstructInPlace()

// Not std::optional: applications may be C++14, and they also hold references in it.
template <class T>
class Optional {
 public:
  Optional() = default;
  Optional(EmptyOptional) {}
  Optional(const T& value) : value_(new T(value)) {}
  template <class... Arguments>
  explicit Optional(ConstructInPlace, Arguments&&... arguments)
      : value_(new T(std::forward<Arguments>(arguments)...)) {}
  Optional(const Optional& other) : value_(other ? new T(other.value()) : nullptr) {}
  Optional(Optional&&) noexcept = default;
  Optional& operator=(Optional other) noexcept {
    value_.swap(other.value_);
    return *this;
  }
  Optional& operator=(const T& value) {
    value_.reset(new T(value));
    return *this;
  }

  bool has_value() const { return value_ != nullptr; }
  explicit operator bool() const { return has_value(); }
  void reset() { value_.reset(); }
  T& value() { return held(); }
  const T& value() const { return held(); }
  bool operator==(const Optional& other) const {
    return has_value() == other.has_value() && (!has_value() || value() == other.value());
  }

 private:
  T& held() const {
    if (!value_) throw BadOptionalAccessException("the Optional has no value");
    return *value_;
  }

  std::unique_ptr<T> value_;
};

template <class T>
class Optional<T&> {
 public:
  Optional() = default;
  Optional(EmptyOptional) {}
  Optional(T& value) : address_(&value) {}

  bool has_value() const { return address_.has_value(); }
  explicit operator bool() const { return has_value(); }
  void reset() { address_.reset(); }
  T& value() const { return *address_.value(); }
  bool operator==(const Optional& other) const {
    return has_value() == other.has_value() && (!has_value() || value() == other.value());
  }

 private:
  Optional<T*> address_;
};

template <class T, class... Arguments>
Optional<T> MakeOptional(Arguments&&... arguments) {
  return Optional<T>(ConstructInPlace(), std::forward<Arguments>(arguments)...);
}

}  // namespace armnn
