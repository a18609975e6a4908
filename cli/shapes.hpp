// What --shape says.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "marquet/tensor.hpp"

namespace marquet::cli {

using Shapes = std::map<std::string, Shape>;

// A shape that opens a size, or that differs from one that the file fixes, becomes an option of loading.
void settle_shapes(Arguments& arguments);

// The shapes that have no open size, by input.
Shapes given_shapes(const std::vector<TensorInfo>& inputs, const InputOptions& options);

}  // namespace marquet::cli
