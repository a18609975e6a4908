#include "compat/delegate/tensors.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "compat/delegate/strings.hpp"
#include "text/format.hpp"

namespace marquet::delegate {
namespace {

constexpr std::pair<int, DType> kSharedTypes[] = {
    {1, DType::kFloat32},    {2, DType::kInt32},    {3, DType::kUint8},     {4, DType::kInt64},
    {5, DType::kString},     {6, DType::kBool},     {7, DType::kInt16},     {8, DType::kComplex64},
    {9, DType::kInt8},       {10, DType::kFloat16}, {11, DType::kFloat64},  {13, DType::kUint64},
    {16, DType::kUint32},    {17, DType::kUint16},  {19, DType::kBfloat16}, {22, DType::kFloat8E4M3Fn},
    {23, DType::kFloat8E5M2}};

Quoted name_of(const abi::Tensor& tensor) { return {tensor.name == nullptr ? "" : tensor.name}; }

void store_strings(abi::Context* context, abi::Tensor& tensor, const TensorView& value) {
  const std::string packed = pack_strings(value.data<std::string_view>());
  // TFLite doesn't allocate for strings, but the memory must come from its allocator.
  tensor.type = abi::kUint8;
  try {
    resize(context, tensor, {std::ssize(packed)});
  } catch (...) {
    tensor.type = abi::kString;
    throw;
  }
  tensor.type = abi::kString;
  std::ranges::copy(packed, static_cast<char*>(tensor.data));
  resize(context, tensor, value.shape());
}

}  // namespace

DType dtype_of_type(int type) {
  const auto* found = std::ranges::find(kSharedTypes, type, &std::pair<int, DType>::first);
  return found == std::end(kSharedTypes) ? DType::kUndefined : found->second;
}

int type_of_dtype(DType dtype) {
  const auto* found = std::ranges::find(kSharedTypes, dtype, &std::pair<int, DType>::second);
  if (found == std::end(kSharedTypes))
    throw Unsupported(formatted("TFLite can't be given a tensor of {}", dtype));
  return found->first;
}

TensorView view_of(const abi::Tensor& tensor) {
  const std::span<const int> sizes = abi::items(tensor.dims);
  Shape shape(sizes.begin(), sizes.end());
  if (tensor.type == abi::kString) {
    try {
      const size_t bytes = tensor.data == nullptr ? 0 : tensor.bytes;
      return Tensor::strings(unpack_strings({static_cast<const char*>(tensor.data), bytes}),
                             std::move(shape));
    } catch (const Error& error) {
      throw InvalidInput(formatted("tensor {}: {}", name_of(tensor), error.what()));
    }
  }
  if (tensor.data == nullptr && std::ranges::count(shape, 0) == 0)
    throw InvalidInput(formatted("tensor {} has no memory", name_of(tensor)));
  return {dtype_of_type(tensor.type), tensor.data, std::move(shape)};
}

void resize(abi::Context* context, abi::Tensor& tensor, const Shape& shape) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size > INT32_MAX; }))
    throw LimitExceeded(formatted("tensor {} can't have the shape {} in TFLite", name_of(tensor), shape));
  auto* dims = static_cast<int*>(std::malloc(sizeof(int) * (1 + shape.size())));
  if (dims == nullptr) throw std::bad_alloc();
  dims[0] = static_cast<int>(shape.size());
  std::ranges::copy(shape, dims + 1);
  const bool is_resized =
      context->resize_tensor(context, &tensor, reinterpret_cast<abi::IntArray*>(dims)) == abi::kOk;
  const bool lacks_memory =
      tensor.allocation_type == abi::kDynamic && tensor.bytes > 0 && tensor.data == nullptr;
  if (!is_resized || lacks_memory)
    throw Error(formatted("TFLite can't give tensor {} the shape {}", name_of(tensor), shape));
}

void store(abi::Context* context, abi::Tensor& tensor, const TensorView& value) {
  const TensorView dense = value.strides().empty() ? value : Tensor::copy_of(value);
  if (dense.dtype() == DType::kString) {
    store_strings(context, tensor, dense);
    return;
  }
  resize(context, tensor, dense.shape());
  if (dense.count() > 0) std::memcpy(tensor.data, dense.address(), dense.bytes());
}

}  // namespace marquet::delegate
