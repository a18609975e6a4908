// Python values as tensors, and back. Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <vector>

#include "marquet/model.hpp"
#include "references.hpp"

namespace marquet::python {

namespace nb = nanobind;

// Call once, before the rest.
void import_numpy();

// `object` for strings, a sequence or a map, and None for no type.
nb::object numpy_dtype(DType dtype);
DType dtype_named(const std::string& name);

// An array that shares the tensor's memory, an array of str, a list of arrays, a dict or a list of dicts, or
// None.
nb::object to_python(const Tensor& tensor);

// Makes views of the caller's values, each with an owner that keeps its value alive, and that any thread may
// drop.
class Loan {
 public:
  // Without `may_copy`, an array that no view can describe is refused.
  explicit Loan(bool may_copy = true) : may_copy_(may_copy) {}

  // Numbers and lists take their type from the entry of `declared` with the same name, if there is one.
  TensorView read(const std::string& name, nb::handle value, const std::vector<TensorInfo>& declared);
  TensorView write(const std::string& name, nb::handle value);

 private:
  TensorView keep(nb::handle array);
  Tensor read_map(const TensorInfo& info, nb::handle value);

  bool may_copy_;
  References arrays_;
};

}  // namespace marquet::python
