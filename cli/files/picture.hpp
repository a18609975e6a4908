#pragma once

#include <string_view>

#include "arguments.hpp"
#include "marquet/tensor.hpp"

namespace marquet::cli {

bool is_picture(std::string_view content);

// A PNG, JPEG or BMP file as float32, upright, with the layout, channels and size that `wanted` has, and
// with the options' mean and scale applied. Open sizes are the picture's own. `whole` rounds the pixels
// first.
Tensor read_picture(std::string_view content, const Shape& wanted, const PictureOptions& options, bool whole);

}  // namespace marquet::cli
