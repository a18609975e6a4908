#pragma once

// Kernels and steps that are written once for both kinds of float take `float` or `Half` as their element.

#include <cstdint>

namespace marquet::cpu {

// A float16, which only kernels compute with.
enum class Half : uint16_t {};

}  // namespace marquet::cpu
