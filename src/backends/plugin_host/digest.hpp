#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

namespace marquet::plugin {

// A 128-bit hash of a series of fields, the same in every process. It is no defence against forgery.
class Digest {
 public:
  static constexpr size_t kDigits = 32;

  Digest();
  Digest(const Digest&) = delete;
  Digest& operator=(const Digest&) = delete;
  ~Digest();

  template <class Number>
    requires std::is_arithmetic_v<Number>
  Digest& add(Number number) {
    return append(&number, sizeof number);
  }
  // With their length, so that no field can run into the next.
  Digest& add(const void* bytes, size_t count) { return add(count).append(bytes, count); }
  Digest& add(std::string_view text) { return add(text.data(), text.size()); }

  // In hexadecimal.
  std::string text() const;

 private:
  struct State;
  Digest& append(const void* bytes, size_t count);

  std::unique_ptr<State> state_;
};

}  // namespace marquet::plugin
