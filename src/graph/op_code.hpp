#pragma once

// How code names an operator. The build collects the list from the definitions in src/ops/families/.

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "operator_list.hpp"

namespace marquet {

// In alphabetical order. kCustom stands for every operator that a plugin supplies.
enum class Op : uint16_t {
#define MARQUET_ENUMERATOR(name) k##name,
  MARQUET_OPERATORS(MARQUET_ENUMERATOR) kCustom
#undef MARQUET_ENUMERATOR
};

inline constexpr std::string_view kOpNames[] = {
#define MARQUET_NAME(name) #name,
    MARQUET_OPERATORS(MARQUET_NAME) ""
#undef MARQUET_NAME
};

// As files, reports and plugins spell it. Empty for kCustom.
constexpr std::string_view name_of(Op op) { return kOpNames[static_cast<int>(op)]; }

constexpr bool is_one_of(Op op, std::initializer_list<Op> ops) {
  for (const Op other : ops) {
    if (other == op) return true;
  }
  return false;
}

}  // namespace marquet
