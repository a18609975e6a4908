#pragma once

// What a model asks of a backend.

#include <initializer_list>
#include <optional>
#include <span>

#include "marquet/kit/cache.hpp"

namespace marquet::kit {

// It lasts only for the backend's constructor. An option that is unknown or wrong is the caller's error.
class Settings {
 public:
  Settings(const marquet_settings& given, std::span<const char* const> known) : given_(given) {
    for (const std::string_view name : std::span(given.option_names, given.option_count)) {
      if (std::find(known.begin(), known.end(), name) != known.end()) continue;
      fail(MARQUET_FAULT_INVALID_INPUT, "there is no option \"{}\"{}{}", name, known.empty() ? "" : ", only ",
           listed(known, " and "));
    }
  }

  const marquet_settings* operator->() const { return &given_; }
  Cache cache() const { return Cache(given_.cache); }

  std::optional<std::string> text(std::string_view name) const {
    for (int64_t i = 0; i < given_.option_count; ++i) {
      if (name == given_.option_names[i]) return given_.option_values[i];
    }
    return std::nullopt;
  }

  // The value's index among the choices, of which the first is the default.
  size_t choice(std::string_view name, std::initializer_list<const char*> choices) const {
    const std::string value = text(name).value_or(*choices.begin());
    const auto* found = std::find(choices.begin(), choices.end(), value);
    if (found == choices.end())
      fail(MARQUET_FAULT_INVALID_INPUT, "{} must be {}, not \"{}\"", name, listed(choices, " or "), value);
    return found - choices.begin();
  }

  bool flag(std::string_view name) const { return choice(name, {"0", "1"}) == 1; }

  // A whole number that is not negative.
  std::optional<int64_t> count(std::string_view name) const {
    const std::optional<std::string> value = text(name);
    if (!value) return std::nullopt;
    int64_t number = 0;
    const char* last = value->data() + value->size();
    const auto [end, error] = std::from_chars(value->data(), last, number);
    if (error != std::errc() || end != last || number < 0)
      fail(MARQUET_FAULT_INVALID_INPUT, "{} must be a whole number from 0 up, not \"{}\"", name, *value);
    return number;
  }

 private:
  static std::string listed(std::span<const char* const> names, const char* before_last) {
    std::string text;
    for (size_t i = 0; i < names.size(); ++i)
      text.append(i == 0 ? "" : i + 1 == names.size() ? before_last : ", ").append(names[i]);
    return text;
  }

  const marquet_settings& given_;
};

}  // namespace marquet::kit
