#include "sample_tensors.hpp"

namespace marquet::testing {

Tensor floats(const Shape& shape, const std::vector<float>& values) {
  return Tensor::copy_of(TensorView(values, shape));
}

Tensor whole_numbers(const Shape& shape, uint64_t seed) {
  Tensor tensor(DType::kFloat32, shape);
  for (float& value : tensor.mutable_data<float>()) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    value = static_cast<float>((seed >> 40) % 201) - 100;
  }
  return tensor;
}

std::vector<float> values_of(const TensorView& tensor) {
  const Tensor dense = Tensor::copy_of(tensor);
  return {dense.data<float>().begin(), dense.data<float>().end()};
}

}  // namespace marquet::testing
