// NumPy's C API, whose table of functions all files of the module share. arrays.cpp defines it.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "marquet/error.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL marquet_numpy_api
#ifndef MARQUET_DEFINES_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

namespace marquet::python {

namespace nb = nanobind;

// Takes over what a function of the C API returned, or throws the exception that it set.
inline nb::object owned(void* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(result));
}

inline PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

[[noreturn]] inline void refuse(const std::string& name, const std::string& cause) {
  throw InvalidInput("tensor \"" + name + "\" " + cause);
}

}  // namespace marquet::python
