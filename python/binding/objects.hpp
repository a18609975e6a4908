// Strings and maps, whose elements are Python objects and so are always copied. Everything here needs the
// GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "marquet/tensor.hpp"

namespace marquet::python {

// Whether the array's type is one that can hold text: object, U, S or StringDType.
bool may_hold_text(nanobind::handle array);
// From such an array, or from a str, bytes or nested lists of them.
Tensor read_strings(const std::string& name, nanobind::handle value);

// An array of str. Bytes that are not UTF-8 become lone surrogates, which read_strings turns back.
nanobind::object string_array(const Tensor& tensor);
// A dict, or a list with one for each row of `values`. Both arguments are arrays.
nanobind::object dicts_of(nanobind::handle keys, nanobind::handle values);

}  // namespace marquet::python
