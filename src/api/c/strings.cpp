// Strings and maps in lists of tensors. C's form of a string is not std::string_view's, so each is copied.
#include "graph/strings.hpp"

#include "api/c/c_api.hpp"
#include "graph/layout.hpp"

using namespace marquet;
using namespace marquet::c_api;

namespace marquet::c_api {

Texts::Texts(const Tensor& tensor) {
  if (tensor.dtype() != DType::kString) return;
  const Tensor dense = tensor.strides().empty() ? tensor : Tensor::copy_of(tensor);
  const std::span<const std::string_view> views = dense.data<std::string_view>();
  characters_.reserve(characters_of(views) + views.size());
  strings_.reserve(views.size());
  for (const std::string_view view : views) {
    strings_.push_back({characters_.data() + characters_.size(), view.size()});
    characters_.insert(characters_.end(), view.begin(), view.end());
    characters_.push_back('\0');
  }
}

marquet_tensor Texts::describe(const char* name, const TensorView& view) const {
  marquet_tensor tensor = description_of(name, view);
  if (view.dtype() != DType::kString) return tensor;
  tensor.strides = nullptr;
  tensor.data = const_cast<marquet_string*>(strings_.data());
  return tensor;
}

Tensor copied_strings(const marquet_tensor& tensor) {
  static_assert(sizeof(marquet_string) == sizeof(std::string_view));
  // This checks the shape and the strides. Its elements are never read.
  const TensorView given(DType::kString, tensor.data, per_axis(tensor.shape, tensor.rank),
                         strides_in(tensor));
  const Dims strides = given.strides().empty() ? row_major_strides(given.shape()) : Dims(given.strides());
  std::vector<marquet_string> strings(given.count());
  copy_strided(given.shape(), sizeof(marquet_string), tensor.data, strides, strings.data(),
               row_major_strides(given.shape()));
  std::vector<std::string_view> views;
  views.reserve(strings.size());
  for (const marquet_string& string : strings) {
    if (string.data == nullptr && string.size > 0)
      fail(Fault::kInvalidInput, "string {} has a size of {}, but its data is NULL", views.size(),
           string.size);
    if (string.size > PTRDIFF_MAX)
      fail(Fault::kInvalidInput, "string {} can't have the size {}", views.size(), string.size);
    views.emplace_back(string.size > 0 ? string.data : "", string.size);
  }
  return string_tensor(views, given.shape());
}

}  // namespace marquet::c_api

namespace {

Tensor copied(const marquet_tensor& tensor) {
  if (tensor.dtype == MARQUET_STRING) return copied_strings(tensor);
  return Tensor::copy_of(
      {checked_dtype(tensor), tensor.data, per_axis(tensor.shape, tensor.rank), strides_in(tensor)});
}

}  // namespace

marquet_status marquet_tensors_set_map(marquet_tensors* tensors, const char* name, const marquet_tensor* keys,
                                       const marquet_tensor* values) {
  return guarded([&] {
    put(*needed(tensors, "tensors"), needed(name, "name"),
        Tensor::map(copied(*needed(keys, "keys")), copied(*needed(values, "values"))));
  });
}

marquet_status marquet_tensors_get_map(const marquet_tensors* tensors, size_t index, marquet_tensor* keys,
                                       marquet_tensor* values) {
  return guarded([&] {
    const auto& [name, view] = binding_at(tensors, index);
    if (view.dtype() != DType::kMap)
      fail(Fault::kInvalidInput, "{} is {}, not a map", Quoted{name}, view.dtype());
    needed(values, "values");
    *needed(keys, "keys") = tensors->kept[index].keys.describe(name.c_str(), view.keys());
    *values = tensors->kept[index].elements.describe(name.c_str(), view.values());
  });
}
