#pragma once

#include <cstddef>
#include <span>

#include "marquet/attribute.hpp"

namespace marquet::tflite {

// A custom operator's options, which must be empty or a FlexBuffers map of numbers, texts and number lists.
Attributes custom_attributes(std::span<const std::byte> options);

}  // namespace marquet::tflite
