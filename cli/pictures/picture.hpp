#pragma once

#include <string_view>

#include "arguments.hpp"
#include "marquet/tensor.hpp"

namespace marquet::cli {

bool is_picture(std::string_view content);

// A PNG, JPEG or BMP file as the values that `input` takes: upright, and with the layout, channels and size
// that `wanted` has. Open sizes are the picture's own. One that is too large gives LimitExceeded, undecoded.
Tensor read_picture(std::string_view content, const TensorInfo& input, const Shape& wanted,
                    const InputOptions& options);

}  // namespace marquet::cli
