#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace marquet {

struct Attribute : std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>> {
  using variant::variant;
  // libstdc++'s own copy of this variant crashes, instead of throwing, when an allocation fails.
  Attribute(const variant& other)
      : variant(std::visit([](const auto& value) { return variant(value); }, other)) {}
  Attribute(const Attribute& other) : Attribute(static_cast<const variant&>(other)) {}
  Attribute(Attribute&&) = default;
  Attribute& operator=(const Attribute&) = default;
  Attribute& operator=(Attribute&&) = default;
};

using Attributes = std::vector<std::pair<std::string, Attribute>>;

}  // namespace marquet
