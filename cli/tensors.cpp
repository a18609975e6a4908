#include "tensors.hpp"

#include <cmath>

#include "marquet/model.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

std::vector<Tensor> members_of(const Tensor& value) {
  return value.dtype() == DType::kMap ? std::vector{value.keys(), value.values()} : value.items();
}

}  // namespace

bool is_real(DType dtype) {
  return std::string_view(dtype_name(dtype)).find("float") != std::string_view::npos;
}

bool is_quantized(const TensorInfo& info) { return !info.quantization.scales.empty(); }

Tensor transform(const TensorView& input, const Quantization& quantization,
                 const std::function<Symbol(Builder&, Symbol)>& make) {
  Builder builder;
  builder.output("y", make(builder, builder.input("x", input.dtype(), input.shape(), quantization)));
  return Model::build(builder, {.threads = 1}).run({{"x", input}})[0];
}

Tensor cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  return transform(tensor, {}, [&](Builder& builder, Symbol x) {
    return builder.op("Cast", {x}, {{"to", static_cast<int64_t>(dtype)}, {"saturate", int64_t{0}}});
  });
}

std::optional<size_t> first_misfit(const Tensor& tensor, const Tensor& result) {
  if (tensor.dtype() == result.dtype() || result.dtype() == DType::kComplex64) return std::nullopt;
  const std::vector<double> before = numbers_of(tensor);
  const std::vector<double> after = numbers_of(result);
  const bool may_round = is_real(result.dtype());
  for (size_t i = 0; i < before.size(); ++i) {
    if (may_round ? std::isfinite(before[i]) != std::isfinite(after[i]) : before[i] != after[i]) return i;
  }
  return std::nullopt;
}

Tensor cast_safely(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  if (tensor.dtype() == DType::kString) refuse("it holds strings, but the input takes {}", dtype);
  if (dtype == DType::kString) refuse("it holds {}, but the input takes strings", tensor.dtype());
  if (tensor.dtype() == DType::kComplex64) refuse("complex numbers can't become {}", dtype);
  Tensor result = cast(tensor, dtype);
  if (const std::optional<size_t> place = first_misfit(tensor, result)) {
    refuse("its value {} (number {}) doesn't fit {}", significant(numbers_of(tensor)[*place], 10), *place + 1,
           dtype);
  }
  return result;
}

Tensor quantize(const Tensor& reals, const TensorInfo& info) {
  return transform(cast_safely(reals, DType::kFloat32), {}, [&](Builder& builder, Symbol x) {
    return builder.op("Requantize", {x}, {}, {.dtype = info.dtype, .quantization = info.quantization});
  });
}

Tensor dequantize(const Tensor& stored, const Quantization& quantization) {
  if (quantization.scales.empty()) return stored;
  return transform(stored, quantization,
                   [](Builder& builder, Symbol x) { return builder.op("Requantize", {x}); });
}

Tensor reshape(const Tensor& tensor, Shape shape) {
  return {TensorView(tensor.dtype(), tensor.address(), std::move(shape)), std::make_shared<Tensor>(tensor)};
}

std::vector<double> numbers_of(const Tensor& tensor) {
  if (!tensor.has_value() || tensor.dtype() == DType::kString) return {};
  if (dtype_size(tensor.dtype()) == 0) {
    std::vector<double> all;
    for (const Tensor& item : members_of(tensor)) {
      for (const double number : numbers_of(item)) all.push_back(number);
    }
    return all;
  }
  const Tensor dense = tensor.strides().empty() ? tensor : Tensor::copy_of(tensor);
  if (dense.dtype() == DType::kFloat32 || dense.dtype() == DType::kComplex64) {
    const auto* floats = static_cast<const float*>(dense.address());
    return {floats, floats + dense.count() * (dense.dtype() == DType::kComplex64 ? 2 : 1)};
  }
  const Tensor wide = cast(dense, DType::kFloat64);
  return {wide.data<double>().begin(), wide.data<double>().end()};
}

std::vector<std::string> texts_of(const Tensor& tensor) {
  std::vector<std::string> texts;
  if (tensor.dtype() == DType::kString) {
    const Tensor dense = tensor.strides().empty() ? tensor : Tensor::copy_of(tensor);
    for (const std::string_view text : dense.data<std::string_view>()) texts.emplace_back(text);
  } else if (tensor.has_value() && dtype_size(tensor.dtype()) == 0) {
    for (const Tensor& item : members_of(tensor)) {
      for (std::string& text : texts_of(item)) texts.push_back(std::move(text));
    }
  }
  return texts;
}

Tensor tensor_from_bytes(std::string_view bytes, DType dtype, Shape shape) {
  if (dtype == DType::kString) refuse("strings can't be given as raw data");
  const TensorView view(dtype, bytes.empty() ? "" : bytes.data(), std::move(shape));
  if (view.bytes() != std::ssize(bytes)) {
    refuse("it has {} bytes of data, but {} {} takes {}", bytes.size(), dtype, view.shape(), view.bytes());
  }
  Tensor tensor(dtype, view.shape());
  bytes.copy(static_cast<char*>(tensor.address()), bytes.size());
  return tensor;
}

}  // namespace marquet::cli
