#pragma once

#include <span>
#include <string_view>

#include "graph/type.hpp"

namespace marquet {

// A row-major tensor of strings that owns a copy of the characters.
Tensor string_tensor(std::span<const std::string_view> texts, Shape shape);
// The bytes of all the texts.
int64_t characters_of(std::span<const std::string_view> texts);
// What a value of any kind takes, with its members and characters. Its strings must be row-major.
int64_t total_bytes(const TensorView& value);

// As TensorType::is_static(), but also true of strings.
bool has_fixed_shape(const TensorType& type);

}  // namespace marquet
