#include "ops/reference/doubles.hpp"

#include <algorithm>
#include <cmath>

#include "graph/convert.hpp"
#include "graph/layout.hpp"

namespace marquet {
namespace {

Doubles gathered(Doubles values, std::span<const int64_t> shape, const Dims& strides, Scratch& scratch) {
  const Doubles result = scratch.take<double>(element_count(shape));
  if (!result.empty()) {
    copy_strided(shape, sizeof(double), values.data(), strides, result.data(), row_major_strides(shape));
  }
  return result;
}

}  // namespace

Doubles filled_doubles(int64_t count, double value, Scratch& scratch) {
  const Doubles values = scratch.take<double>(count);
  std::fill(values.begin(), values.end(), value);
  return values;
}

Doubles read_stored(const TensorRef& tensor, Scratch& scratch) { return read_as<double>(tensor, scratch); }

void read_stored_part(const TensorRef& tensor, int64_t first, Doubles values) {
  convert(tensor.dtype(), tensor.as<std::byte>() + first * dtype_size(tensor.dtype()), DType::kFloat64,
          values.data(), std::ssize(values));
}

Doubles read_reals(const TensorRef& tensor, Scratch& scratch) {
  if (!tensor || tensor.count() == 0 || !tensor.quantization()) return read_stored(tensor, scratch);
  const Doubles values = scratch.take<double>(tensor.count());
  const std::span<float> floats = scratch.take<float>(tensor.count());
  to_real(tensor, floats.data());
  std::copy(floats.begin(), floats.end(), values.begin());
  return values;
}

Doubles read_broadcast(const TensorRef& tensor, std::span<const int64_t> shape, double otherwise,
                       Scratch& scratch) {
  if (!tensor) return filled_doubles(element_count(shape), otherwise, scratch);
  return gathered(read_reals(tensor, scratch), shape, broadcast_strides(tensor.shape(), shape.size()),
                  scratch);
}

double read_number(const TensorRef& tensor) {
  double value = 0;
  convert(tensor.dtype(), tensor.data, DType::kFloat64, &value, 1);
  return value;
}

int64_t read_integer(const TensorRef& tensor) {
  int64_t value = 0;
  convert(tensor.dtype(), tensor.data, DType::kInt64, &value, 1);
  return value;
}

void write_stored(Doubles values, const TensorRef& tensor) {
  if (tensor && !values.empty()) {
    convert(DType::kFloat64, values.data(), tensor.dtype(), tensor.data, std::ssize(values));
  }
}

void write_reals(Doubles values, const TensorRef& tensor, Scratch& scratch) {
  if (!tensor || values.empty()) return;
  if (tensor.quantization()) {
    const std::span<float> floats = scratch.take<float>(std::ssize(values));
    convert(DType::kFloat64, values.data(), DType::kFloat32, floats.data(), std::ssize(values));
    from_real(floats.data(), tensor);
    return;
  }
  if (is_integer(tensor.dtype())) {
    for (double& value : values) value = std::nearbyint(value);
  }
  write_stored(values, tensor);
}

void softmax(Doubles values) {
  const double largest = *std::max_element(values.begin(), values.end());
  double sum = 0;
  for (double& value : values) {
    value = std::exp(value - largest);
    sum += value;
  }
  for (double& value : values) value /= sum;
}

Doubles permuted(Doubles values, const Dims& shape, const Dims& permutation, Scratch& scratch) {
  if (values.empty()) return values;
  const Dims strides = row_major_strides(shape);
  Dims new_shape;
  Dims new_strides;
  for (const int64_t axis : permutation) {
    new_shape.push_back(shape[axis]);
    new_strides.push_back(strides[axis]);
  }
  return gathered(values, new_shape, new_strides, scratch);
}

}  // namespace marquet
