#include "compat/delegate/strings.hpp"

#include <cstdint>
#include <cstring>

#include "marquet/error.hpp"

namespace marquet::delegate {

std::vector<std::string> unpack_strings(std::string_view packed) {
  const auto number = [&](size_t place) {
    uint32_t value = 0;
    if (place >= packed.size() / sizeof(value)) throw InvalidInput("its strings are cut off");
    std::memcpy(&value, &packed[place * sizeof(value)], sizeof(value));
    return value;
  };
  std::vector<std::string> texts;
  for (size_t i = 0, count = packed.empty() ? 0 : number(0); i < count; ++i) {
    const uint32_t start = number(1 + i), end = number(2 + i);
    if (start > end || end > packed.size()) throw InvalidInput("a string lies outside its memory");
    texts.emplace_back(packed.substr(start, end - start));
  }
  return texts;
}

std::string pack_strings(std::span<const std::string_view> texts) {
  std::string packed(sizeof(int32_t) * (texts.size() + 2), '\0');
  const auto put = [&](size_t place, size_t number) {
    if (number > INT32_MAX) throw LimitExceeded("a TFLite tensor can't hold more than 2 GiB of strings");
    const auto value = static_cast<int32_t>(number);
    std::memcpy(&packed[place * sizeof(value)], &value, sizeof(value));
  };
  put(0, texts.size());
  put(1, packed.size());
  for (size_t i = 0; i < texts.size(); ++i) put(2 + i, packed.append(texts[i]).size());
  return packed;
}

}  // namespace marquet::delegate
