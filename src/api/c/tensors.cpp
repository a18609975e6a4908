#include <algorithm>

#include "api/c/c_api.hpp"
#include "base/dims.hpp"
#include "graph/dtype.hpp"

using namespace marquet;
using namespace marquet::c_api;

namespace {

DType dtype_or_none(marquet_dtype number) {
  return number == MARQUET_MAP ? DType::kMap : dtype_numbered(number).value_or(DType::kUndefined);
}

}  // namespace

namespace marquet::c_api {

Kept::Kept(const Tensor& tensor) : owner(tensor) {
  const bool is_map = tensor.dtype() == DType::kMap;
  if (is_map) keys = Texts(tensor.keys());
  elements = Texts(is_map ? tensor.values() : tensor);
}

const Binding& binding_at(const marquet_tensors* tensors, size_t index) {
  const Bindings& bindings = needed(tensors, "tensors")->bindings;
  if (index >= bindings.size())
    fail(Fault::kInvalidInput, "index {} is past the list's {} tensors", index, bindings.size());
  return bindings[index];
}

const Bindings& targets_in(const marquet_tensors& list) {
  for (const auto& [name, view] : list.bindings) {
    if (view.dtype() == DType::kString || view.dtype() == DType::kMap) {
      fail(Fault::kInvalidInput,
           "{} is a {} output, which can't be written into: take it from a run's results", Quoted{name},
           view.dtype());
    }
  }
  return list.bindings;
}

DType checked_dtype(const marquet_tensor& tensor) {
  if (tensor.dtype == MARQUET_STRING)
    fail(Fault::kInvalidInput, "strings can't lie in a buffer or a descriptor");
  if (tensor.dtype == MARQUET_MAP) fail(Fault::kInvalidInput, "a map is given with marquet_tensors_set_map");
  const std::optional<DType> dtype = dtype_numbered(tensor.dtype);
  if (!dtype) fail(Fault::kInvalidInput, "there is no type with the number {}", tensor.dtype);
  return *dtype;
}

Shape per_axis(const int64_t* values, int32_t rank) {
  if (rank < 0 || rank > kMaxRank) fail(Fault::kInvalidInput, "a tensor's rank can't be {}", rank);
  return rank == 0 ? Shape() : Shape(needed(values, "tensor->shape"), values + rank);
}

Shape strides_in(const marquet_tensor& tensor) {
  return tensor.strides != nullptr ? per_axis(tensor.strides, tensor.rank) : Shape();
}

Tensor in_descriptor(const marquet_tensor* tensor, int descriptor, int64_t offset) {
  if (needed(tensor, "tensor")->data != nullptr || tensor->strides != nullptr)
    fail(Fault::kInvalidInput, "a tensor in a descriptor can have neither data nor strides");
  return Tensor::from_descriptor(descriptor, checked_dtype(*tensor), per_axis(tensor->shape, tensor->rank),
                                 offset);
}

marquet_tensor description_of(const char* name, const TensorView& view) {
  return {.name = name,
          .dtype = static_cast<marquet_dtype>(view.dtype()),
          .rank = static_cast<int32_t>(view.shape().size()),
          .shape = view.shape().data(),
          .strides = view.strides().empty() ? nullptr : view.strides().data(),
          .data = view.address()};
}

void put(marquet_tensors& list, const char* name, const Tensor& tensor) {
  Binding binding{name, tensor};
  Kept kept(tensor);
  const auto same_name = [&](const Binding& other) { return other.name == binding.name; };
  const size_t index =
      std::find_if(list.bindings.begin(), list.bindings.end(), same_name) - list.bindings.begin();
  if (index == list.bindings.size()) {
    list.kept.resize(index + 1);
    list.bindings.resize(index + 1);
  }
  list.kept[index] = std::move(kept);
  list.bindings[index] = std::move(binding);
}

}  // namespace marquet::c_api

const char* marquet_dtype_name(marquet_dtype dtype) { return dtype_name(dtype_or_none(dtype)); }
int64_t marquet_dtype_size(marquet_dtype dtype) { return dtype_size(dtype_or_none(dtype)); }

marquet_status marquet_tensors_create(marquet_tensors** tensors) {
  return guarded([&] {
    needed(tensors, "tensors");
    *tensors = new marquet_tensors;
  });
}

void marquet_tensors_free(marquet_tensors* tensors) { delete tensors; }

marquet_status marquet_tensors_set(marquet_tensors* tensors, const marquet_tensor* tensor) {
  return guarded([&] {
    TensorView view;
    if (needed(tensor, "tensor")->dtype == MARQUET_STRING) {
      view = copied_strings(*tensor);
    } else if (tensor->dtype != 0) {
      view = {checked_dtype(*tensor), tensor->data, per_axis(tensor->shape, tensor->rank),
              strides_in(*tensor)};
    }
    put(*needed(tensors, "tensors"), needed(tensor->name, "tensor->name"), Tensor(view, nullptr));
  });
}

marquet_status marquet_tensors_set_descriptor(marquet_tensors* tensors, const marquet_tensor* tensor,
                                              int descriptor, int64_t offset) {
  return guarded([&] {
    const Tensor made = in_descriptor(tensor, descriptor, offset);
    put(*needed(tensors, "tensors"), needed(tensor->name, "tensor->name"), made);
  });
}

size_t marquet_tensors_count(const marquet_tensors* tensors) {
  return tensors != nullptr ? tensors->bindings.size() : 0;
}

marquet_status marquet_tensors_get(const marquet_tensors* tensors, size_t index, marquet_tensor* tensor) {
  return guarded([&] {
    const auto& [name, view] = binding_at(tensors, index);
    if (view.dtype() == DType::kSequence)
      unsupported("{} is a sequence, which the C API can't give", Quoted{name});
    *needed(tensor, "tensor") = tensors->kept[index].elements.describe(name.c_str(), view);
  });
}
