// Changes to the program's inputs and outputs. Marquet's own operators do the work.
#pragma once

#include <optional>
#include <vector>

#include "marquet/builder.hpp"

namespace marquet::cli {

bool is_real(DType dtype);
bool is_quantized(const TensorInfo& info);

// Runs the one-input graph that `make` builds, and returns its result.
Tensor transform(const TensorView& input, const Quantization& quantization,
                 const std::function<Symbol(Builder&, Symbol)>& make);

Tensor cast(const Tensor& tensor, DType dtype);
// The place of the first value that a cast changed by more than rounding to a narrower float.
std::optional<size_t> first_misfit(const Tensor& tensor, const Tensor& result);
// Throws InvalidInput, naming a value, if it would be changed by more than rounding to a narrower float.
Tensor cast_safely(const Tensor& tensor, DType dtype);
Tensor quantize(const Tensor& reals, const TensorInfo& info);
Tensor dequantize(const Tensor& stored, const Quantization& quantization);

// The tensor must be row-major.
Tensor reshape(const Tensor& tensor, Shape shape);

// Row-major, through the members of a sequence, and a map's keys and values. A complex number gives two.
std::vector<double> numbers_of(const Tensor& tensor);
std::vector<std::string> texts_of(const Tensor& tensor);

template <class T>
Tensor tensor_of(const std::vector<T>& values, Shape shape) {
  return Tensor::copy_of(TensorView(values, std::move(shape)));
}

// A copy of the bytes, which must be just enough for the shape.
Tensor tensor_from_bytes(std::string_view bytes, DType dtype, Shape shape);

}  // namespace marquet::cli
