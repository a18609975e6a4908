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

namespace marquet::c_api {

// A tensor's strings in C's form. It holds nothing for another type.
class Texts {
 public:
  Texts() = default;
  explicit Texts(const Tensor& tensor);
  Texts(Texts&&) = default;
  Texts& operator=(Texts&&) = default;

  // As description_of, for the tensor that this was made from.
  marquet_tensor describe(const char* name, const TensorView& view) const;

 private:
  std::vector<char> characters_;
  std::vector<marquet_string> strings_;
};

// What a list keeps beside a binding.
struct Kept {
  Kept() = default;
  explicit Kept(const Tensor& tensor);

  Tensor owner;
  Texts keys;
  Texts elements;  // Or a map's values.
};

}  // namespace marquet::c_api

struct marquet_tensors {
  marquet::Bindings bindings;
  std::vector<marquet::c_api::Kept> kept;  // One for each binding.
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

const Binding& binding_at(const marquet_tensors* tensors, size_t index);
// The bindings of a list that a run is to write into.
const Bindings& targets_in(const marquet_tensors& list);

// These check the parts of a tensor's description. Only copied_strings takes strings.
Tensor copied_strings(const marquet_tensor& tensor);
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
