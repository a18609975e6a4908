// What the C API's handles hold, and how its calls report errors.
#pragma once

#include <vector>

#include "base/message.hpp"
#include "marquet/buffer.hpp"
#include "marquet/marquet.h"
#include "marquet/model.hpp"

struct marquet_options {
  marquet::Options options;
};

struct marquet_tensors {
  marquet::Bindings bindings;
  std::vector<marquet::Tensor> owners;  // One for each binding; with no value for the caller's memory.
};

struct marquet_buffer {
  marquet::Buffer buffer;
  std::string memory;
};

struct marquet_model {
  marquet::Model model;
};

struct marquet_context {
  marquet::Context context;
};

namespace marquet::c_api {

// Keeps the message of the exception in flight, and returns its status.
marquet_status report_exception() noexcept;

template <class Work>
marquet_status guarded(const Work& work) noexcept {
  try {
    work();
    return MARQUET_OK;
  } catch (...) {
    return report_exception();
  }
}

template <class T>
T* needed(T* pointer, const char* argument) {
  if (pointer == nullptr) fail(Fault::kInvalidInput, "the argument {} is NULL", Quoted{argument});
  return pointer;
}

// For a struct that starts with its own size.
template <class Struct>
void check_size(const Struct& given, const char* name) {
  if (given.size != sizeof given)
    fail(Fault::kInvalidInput, "{}.size is {}, but this release's is {}", name, given.size, sizeof given);
}

RunOptions run_options_of(const marquet_run_options* given);
std::unique_ptr<marquet_tensors> list_of(const Outputs& results);

// These check the parts of a tensor's description.
DType checked_dtype(const marquet_tensor& tensor);
Shape per_axis(const int64_t* values, int32_t rank);
Shape strides_in(const marquet_tensor& tensor);
Tensor in_descriptor(const marquet_tensor* tensor, int descriptor, int64_t offset);
// It points into both arguments.
marquet_tensor description_of(const char* name, const TensorView& view);
// Adds the tensor, or replaces the one of that name.
void put(marquet_tensors& list, const char* name, const Tensor& tensor);

inline Options options_or_defaults(const marquet_options* options) {
  return options != nullptr ? options->options : Options();
}

}  // namespace marquet::c_api
