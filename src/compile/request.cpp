#include "compile/request.hpp"

#include <cstring>

#include "graph/layout.hpp"

namespace marquet {
namespace {

void append(const Ints& list, Ints& to) { to.insert(to.end(), list.begin(), list.end()); }

}  // namespace

bool is_traceable(DType dtype, int64_t count) {
  return count <= 4 * kMaxRank && dtype_size(dtype) <= static_cast<int64_t>(sizeof(int64_t));
}

Ints traced_elements(DType dtype, const void* elements, int64_t count) {
  const int64_t bytes = dtype_size(dtype);
  Ints numbers(count);
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(&numbers[i], static_cast<const std::byte*>(elements) + i * bytes, bytes);
    if (dtype == DType::kInt32) numbers[i] = static_cast<int32_t>(numbers[i]);
  }
  return numbers;
}

ConstantPtr constant_from_traced(DType dtype, const Shape& shape, std::span<const int64_t> elements) {
  Tensor tensor(dtype, shape);
  const int64_t bytes = dtype_size(dtype);
  for (int64_t i = 0; i < std::ssize(elements); ++i)
    std::memcpy(static_cast<std::byte*>(tensor.address()) + i * bytes, &elements[i], bytes);
  return std::make_shared<Constant>(std::move(tensor));
}

FlatRequest::FlatRequest(const PlanRequest& request) {
  for (const PlanRequest::Input& input : request.inputs) {
    const Tensor& elements = input.elements;
    form.push_back(std::ssize(input.shape));
    append(input.shape, elements.has_value() ? form : numbers);
    if (!elements.has_value()) continue;
    if (is_traceable(elements.dtype(), elements.count())) {
      append(traced_elements(elements.dtype(), elements.address(), elements.count()), numbers);
    } else {
      append(traced_elements(DType::kUint8, elements.address(), elements.bytes()), form);
    }
  }
  const auto add = [&](const BufferClass& buffer, Order order) {
    buffers.insert(buffers.end(),
                   {buffer.alignment, std::ssize(buffer.strides), static_cast<int64_t>(order.code()),
                    buffer.shares, buffer.is_state, buffer.follows, buffer.has_room});
    for (const int64_t number : buffer.memory.numbers()) buffers.push_back(number);
    append(buffer.strides, numbers);
  };
  for (const auto& [shape, buffer, elements] : request.inputs)
    add(buffer, buffer.strides.empty() ? Order() : order_of(shape, buffer.strides));
  for (const BufferClass& buffer : request.outputs) add(buffer, {});
}

}  // namespace marquet
