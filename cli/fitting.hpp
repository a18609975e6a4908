// Gives what a file holds the type and shape that an input takes, where that leaves no doubt about its
// meaning.
#pragma once

#include <string_view>

#include "arguments.hpp"
#include "files/number_table.hpp"
#include "marquet/tensor.hpp"

namespace marquet::cli {

struct Target {
  const TensorInfo& info;
  const Shape* given_shape;  // By --shape, or null.
  const InputOptions& options;
};

Tensor fit_array(const Tensor& array, const Target& target);
Tensor fit_table(const NumberTable& table, const Target& target);
// A vector of strings or of a column's values, which are taken in order.
Tensor fit_list(const Tensor& list, const Target& target);
// Strings take all the bytes as one.
Tensor fit_raw(std::string_view content, const Target& target);
Tensor fit_picture(std::string_view content, const Target& target);

}  // namespace marquet::cli
