#include "objects.hpp"

#include <memory>
#include <vector>

#include "gil.hpp"
#include "numpy.hpp"

namespace marquet::python {
namespace {

// NumPy 2's StringDType, which its headers name only for modules that give up NumPy 1.
constexpr int kVariableStringType = 2056;

struct Texts {
  std::string characters;
  std::vector<std::string_view> views;
};

std::string position_of(int64_t index, const Shape& shape) {
  std::string text;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    text.insert(0, (axis > 0 ? ", " : "") + std::to_string(index % shape[axis]));
  return shape.empty() ? text : " at [" + text + "]";
}

// False for anything but bytes, or a str that UTF-8 can hold.
bool append_text(PyObject* item, std::string& characters) {
  if (PyBytes_Check(item)) {
    characters.append(PyBytes_AS_STRING(item), PyBytes_GET_SIZE(item));
    return true;
  }
  if (!PyUnicode_Check(item)) return false;
  if (PyUnicode_IS_COMPACT_ASCII(item)) {
    characters.append(static_cast<const char*>(PyUnicode_DATA(item)), PyUnicode_GET_LENGTH(item));
    return true;
  }
  const nb::object encoded = nb::steal(PyUnicode_AsEncodedString(item, "utf-8", "surrogateescape"));
  if (!encoded.is_valid()) PyErr_Clear();
  return encoded.is_valid() && append_text(encoded.ptr(), characters);
}

}  // namespace

bool may_hold_text(nb::handle array) {
  const int type = PyArray_TYPE(as_array(array));
  return type == NPY_OBJECT || type == NPY_UNICODE || type == NPY_STRING || type == kVariableStringType;
}

Tensor read_strings(const std::string& name, nb::handle value) {
  const nb::object objects = nb::steal(parking_at_exit([&] {
    return PyArray_FromAny(value.ptr(), PyArray_DescrFromType(NPY_OBJECT), 0, 0,
                           NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST, nullptr);
  }));
  if (!objects.is_valid()) {
    if (PyErr_ExceptionMatches(PyExc_ValueError) == 0) throw nb::python_error();
    const nb::python_error error;
    refuse(name, std::string("is not an array of strings: ") + nb::str(error.value()).c_str());
  }
  PyArrayObject* array = as_array(objects);
  Shape shape(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
  const std::span items(static_cast<PyObject**>(PyArray_DATA(array)), PyArray_SIZE(array));
  const auto texts = std::make_shared<Texts>();
  std::vector<size_t> ends;
  ends.reserve(items.size());
  for (PyObject* slot : items) {
    PyObject* item = slot != nullptr ? slot : Py_None;
    if (!append_text(item, texts->characters)) {
      const std::string found = PyUnicode_Check(item) ? "a lone surrogate, which UTF-8 can't hold,"
                                : item == Py_None     ? "None"
                                                  : std::string("a value of type ") + Py_TYPE(item)->tp_name;
      refuse(name, "must hold str or bytes, but has " + found + position_of(std::ssize(ends), shape));
    }
    ends.push_back(texts->characters.size());
  }
  texts->views.reserve(ends.size());
  size_t start = 0;
  for (const size_t end : ends) {
    texts->views.emplace_back(texts->characters.data() + start, end - start);
    start = end;
  }
  return {TensorView(texts->views, std::move(shape)), texts};
}

nb::object string_array(const Tensor& tensor) {
  if (!tensor.strides().empty()) return string_array(Tensor::copy_of(tensor));
  // The slots start as null pointers.
  nb::object array = owned(PyArray_SimpleNew(std::ssize(tensor.shape()), tensor.shape().data(), NPY_OBJECT));
  auto** slot = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (const std::string_view text : tensor.data<std::string_view>())
    *slot++ = owned(PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogateescape")).release().ptr();
  return array;
}

nb::object dicts_of(nb::handle keys, nb::handle values) {
  const auto names = nb::borrow<nb::list>(owned(PyArray_ToList(as_array(keys))));
  PyArrayObject* array = as_array(values);
  const npy_intp step = PyArray_STRIDE(array, PyArray_NDIM(array) - 1);
  const auto fill = [&](nb::object dict, const char* element) {
    for (const nb::handle key : names) {
      if (PyDict_SetItem(dict.ptr(), key.ptr(), owned(PyArray_GETITEM(array, element)).ptr()) != 0)
        throw nb::python_error();
      element += step;
    }
    return dict;
  };
  if (PyArray_NDIM(array) == 1) return fill(nb::dict(), PyArray_BYTES(array));
  nb::object rows = owned(PyList_New(PyArray_DIM(array, 0)));
  for (npy_intp row = 0; row < PyArray_DIM(array, 0); ++row) {
    // A copy of the first row has its table of keys at full size, and in place.
    nb::object dict = owned(row == 0 ? PyDict_New() : PyDict_Copy(PyList_GET_ITEM(rows.ptr(), 0)));
    const char* first = PyArray_BYTES(array) + row * PyArray_STRIDE(array, 0);
    PyList_SET_ITEM(rows.ptr(), row, fill(std::move(dict), first).release().ptr());
  }
  return rows;
}

}  // namespace marquet::python
