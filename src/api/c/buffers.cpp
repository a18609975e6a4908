#include "api/c/c_api.hpp"

using namespace marquet;
using namespace marquet::c_api;

namespace {

const Buffer& buffer_in(const marquet_buffer* buffer) { return needed(buffer, "buffer")->buffer; }

template <class Data>
TensorView row_major(const Buffer& buffer, Data* data, size_t bytes) {
  if (bytes != static_cast<size_t>(buffer.bytes()))
    fail(Fault::kInvalidInput, "the buffer's elements take {} bytes, not {}", buffer.bytes(), bytes);
  return {buffer.dtype(), data, buffer.shape()};
}

void give(const Buffer& made, marquet_buffer** buffer) {
  needed(buffer, "buffer");
  *buffer = new marquet_buffer{made, made.memory()};
}

}  // namespace

marquet_status marquet_model_allocate(const marquet_model* model, const char* name, int32_t rank,
                                      const int64_t* shape, marquet_buffer** buffer) {
  return guarded([&] {
    const std::optional<Shape> sizes = rank == -1 ? std::nullopt : std::optional(per_axis(shape, rank));
    give(needed(model, "model")->model.allocate(needed(name, "name"), sizes), buffer);
  });
}

marquet_status marquet_buffer_from_descriptor(const marquet_tensor* tensor, int descriptor, int64_t offset,
                                              marquet_buffer** buffer) {
  return guarded([&] { give(Buffer(in_descriptor(tensor, descriptor, offset)), buffer); });
}

marquet_status marquet_buffer_view(const marquet_buffer* buffer, const marquet_tensor* tensor, int64_t offset,
                                   marquet_buffer** view) {
  return guarded([&] {
    if (needed(tensor, "tensor")->data != nullptr)
      fail(Fault::kInvalidInput, "a buffer's view can have no data");
    give(buffer_in(buffer).view(checked_dtype(*tensor), per_axis(tensor->shape, tensor->rank), offset,
                                strides_in(*tensor)),
         needed(view, "view"));
  });
}

void marquet_buffer_free(marquet_buffer* buffer) { delete buffer; }

marquet_status marquet_buffer_get(const marquet_buffer* buffer, marquet_tensor* tensor) {
  return guarded([&] { *needed(tensor, "tensor") = description_of(nullptr, buffer_in(buffer)); });
}

const char* marquet_buffer_memory(const marquet_buffer* buffer) {
  return buffer != nullptr ? buffer->memory.c_str() : nullptr;
}

marquet_status marquet_buffer_read(const marquet_buffer* buffer, void* data, size_t bytes) {
  return guarded([&] { buffer_in(buffer).read(row_major(buffer_in(buffer), data, bytes)); });
}

marquet_status marquet_buffer_write(const marquet_buffer* buffer, const void* data, size_t bytes) {
  return guarded([&] { buffer_in(buffer).write(row_major(buffer_in(buffer), data, bytes)); });
}

marquet_status marquet_tensors_set_buffer(marquet_tensors* tensors, const char* name,
                                          const marquet_buffer* buffer) {
  return guarded([&] { put(*needed(tensors, "tensors"), needed(name, "name"), buffer_in(buffer)); });
}
