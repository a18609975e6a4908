#include "buffers.hpp"

#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "gil.hpp"
#include "marquet/buffer.hpp"
#include "text.hpp"

namespace marquet::python {
namespace {

nb::object read(const Buffer& buffer) {
  Tensor copy;
  {
    const WithoutGil released;
    copy = buffer.read();
  }
  return to_python(copy);
}

void write(const Buffer& buffer, nb::handle value) {
  Loan loan;
  TensorInfo declared;
  declared.name = "array";
  declared.dtype = buffer.dtype();
  const TensorView from = loan.read(declared.name, value, {declared});
  const WithoutGil released;
  buffer.write(from);
}

nb::object from_descriptor(int descriptor, const std::string& dtype, const Shape& shape, int64_t offset) {
  const Tensor tensor = Tensor::from_descriptor(descriptor, dtype_named(dtype), shape, offset);
  return tensor.address() == nullptr ? nb::cast(Buffer(tensor)) : to_python(tensor);
}

}  // namespace

void bind_buffers(nb::module_& module) {
  nb::class_<Buffer>(module, "Buffer")
      .def(nb::init<const Buffer&>())
      .def("_dtype", [](const Buffer& buffer) { return numpy_dtype(buffer.dtype()); })
      .def("_shape", [](const Buffer& buffer) { return buffer.shape(); })
      .def("_strides", [](const Buffer& buffer) { return buffer.strides(); })
      .def("_memory", &Buffer::memory)
      .def("_read", &read)
      .def("_write", &write, nb::arg().none())
      .def("_view", [](const Buffer& buffer, const Shape& shape, int64_t first, const Shape& strides) {
        return buffer.view(buffer.dtype(), shape, first * dtype_size(buffer.dtype()), strides);
      });
  module.def("from_descriptor", &from_descriptor);
}

}  // namespace marquet::python
