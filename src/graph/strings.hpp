#pragma once

#include <span>
#include <string_view>

#include "marquet/tensor.hpp"

namespace marquet {

// A row-major tensor of strings that owns a copy of the characters.
Tensor string_tensor(std::span<const std::string_view> texts, Shape shape);

}  // namespace marquet
