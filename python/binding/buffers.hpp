#pragma once

#include <nanobind/nanobind.h>

namespace marquet::python {

// Adds Buffer and from_descriptor.
void bind_buffers(nanobind::module_& module);

}  // namespace marquet::python
