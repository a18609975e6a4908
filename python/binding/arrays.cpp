#include "arrays.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>

#include "gil.hpp"
#include "marquet/buffer.hpp"
#include "objects.hpp"
#include "text.hpp"

#define MARQUET_DEFINES_NUMPY_API
#include "numpy.hpp"

namespace marquet::python {
namespace {

static_assert(sizeof(npy_intp) == sizeof(int64_t), "shapes are handed to NumPy as they are");

constexpr const char* kTensorCapsule = "marquet.Tensor";
constexpr const char* kNotViewable = "reversed, misaligned or in another byte order";

struct TypeRow {
  DType dtype;
  nb::dlpack::dtype_code dlpack;
  int numpy = NPY_NOTYPE;  // Types from ml_dtypes have no fixed number.
  bool in_dlpack = true;   // DLPack packs the types that are narrower than a byte.
};

using enum DType;
using Code = nb::dlpack::dtype_code;
constexpr TypeRow kTypes[] = {
    {kFloat32, Code::Float, NPY_FLOAT32},
    {kInt64, Code::Int, NPY_INT64},
    {kInt8, Code::Int, NPY_INT8},
    {kUint8, Code::UInt, NPY_UINT8},
    {kInt32, Code::Int, NPY_INT32},
    {kInt16, Code::Int, NPY_INT16},
    {kBool, Code::Bool, NPY_BOOL},
    {kFloat16, Code::Float, NPY_FLOAT16},
    {kFloat64, Code::Float, NPY_FLOAT64},
    {kUint16, Code::UInt, NPY_UINT16},
    {kUint32, Code::UInt, NPY_UINT32},
    {kUint64, Code::UInt, NPY_UINT64},
    {kInt64, Code::Int, NPY_LONGLONG},
    {kUint64, Code::UInt, NPY_ULONGLONG},
    {kComplex64, Code::Complex, NPY_COMPLEX64},
    {kBfloat16, Code::Bfloat},
    {kFloat8E4M3Fn, Code::Float8_E4M3FN},
    {kFloat8E4M3Fnuz, Code::Float8_E4M3FNUZ},
    {kFloat8E5M2, Code::Float8_E5M2},
    {kFloat8E5M2Fnuz, Code::Float8_E5M2FNUZ},
    {kFloat8E8M0, Code::Float8_E8M0FNU},
    {kFloat4E2M1, Code::Float4_E2M1FN, NPY_NOTYPE, false},
    {kInt4, Code::Int, NPY_NOTYPE, false},
    {kUint4, Code::UInt, NPY_NOTYPE, false},
    {kInt2, Code::Int, NPY_NOTYPE, false},
    {kUint2, Code::UInt, NPY_NOTYPE, false},
};

std::string text_of(nb::handle value) { return nb::str(value).c_str(); }
nb::handle dtype_of_array(nb::handle array) {
  return reinterpret_cast<PyObject*>(PyArray_DESCR(as_array(array)));
}

DType find_dtype(const PyArray_Descr* descr) {
  if (descr->type_num < NPY_USERDEF) {
    for (const TypeRow& row : kTypes) {
      if (row.numpy == descr->type_num) return row.dtype;
    }
    return kUndefined;
  }
  for (const TypeRow& row : kTypes) {
    if (descr->typeobj->tp_name == std::string("ml_dtypes.") + dtype_name(row.dtype)) return row.dtype;
  }
  return kUndefined;
}

// The high bits that a type leaves unused. Marquet fills them with an integer's sign; ml_dtypes writes zeros
// there, and may pass on whatever it finds.
int spare_bits(DType dtype) {
  if (dtype == kInt4 || dtype == kUint4) return 4;
  return dtype == kInt2 || dtype == kUint2 ? 6 : 0;
}

Tensor with_spare_bits(const TensorView& view, bool from_sign) {
  Tensor copy = Tensor::copy_of(view);
  const int spare = spare_bits(view.dtype());
  for (uint8_t& byte : std::span(static_cast<uint8_t*>(copy.address()), copy.count())) {
    const auto high = static_cast<uint8_t>(byte << spare);
    byte = from_sign ? static_cast<int8_t>(high) >> spare : high >> spare;
  }
  return copy;
}

// `strides` count elements; none means row-major.
nb::object make_array(DType dtype, void* data, std::span<const int64_t> shape,
                      std::span<const int64_t> strides, bool writable, nb::object owner) {
  std::vector<npy_intp> byte_strides(strides.begin(), strides.end());
  for (npy_intp& stride : byte_strides) stride *= dtype_size(dtype);
  auto* descr = reinterpret_cast<PyArray_Descr*>(numpy_dtype(dtype).release().ptr());
  nb::object array = owned(PyArray_NewFromDescr(&PyArray_Type, descr, std::ssize(shape), shape.data(),
                                                strides.empty() ? nullptr : byte_strides.data(), data,
                                                writable && data ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (data != nullptr && PyArray_SetBaseObject(as_array(array), owner.release().ptr()) != 0) {
    throw nb::python_error();
  }
  return array;
}

template <class T>
nb::capsule capsule_of(T value, const char* name) {
  return {new T(std::move(value)), name, [](void* held) noexcept { delete static_cast<T*>(held); }};
}

nb::object share(const Tensor& tensor) {
  return make_array(tensor.dtype(), tensor.address(), tensor.shape(), tensor.strides(), tensor.writable(),
                    capsule_of(tensor, kTensorCapsule));
}

// NumPy's own from_dlpack knows neither bfloat16 nor the 8-bit floats.
template <class Array>
nb::object from_dlpack(const std::string& name, nb::handle value) {
  Array array;
  if (!nb::try_cast(value, array, false)) {
    refuse(name, Array::ReadOnly ? "can't be read through DLPack" : "can't be written through DLPack");
  }
  if (array.device_type() != nb::device::cpu::value) refuse(name, "is not in the CPU's memory");
  for (const TypeRow& row : kTypes) {
    const nb::dlpack::dtype type{static_cast<uint8_t>(row.dlpack),
                                 static_cast<uint8_t>(dtype_size(row.dtype) * 8), 1};
    if (!row.in_dlpack || type != array.dtype()) continue;
    return make_array(row.dtype, const_cast<void*>(array.data()), {array.shape_ptr(), array.ndim()},
                      {array.stride_ptr(), array.ndim()}, !Array::ReadOnly, capsule_of(array, nullptr));
  }
  refuse(name, "has a DLPack type that Marquet doesn't have");
}

// Whether a TensorView can describe the array's memory as it lies.
bool is_viewable(nb::handle value) {
  PyArrayObject* array = as_array(value);
  if (!PyArray_ISALIGNED(array) || !PyArray_ISNOTSWAPPED(array)) return false;
  if (PyArray_IS_C_CONTIGUOUS(array)) return true;
  const npy_intp size = PyArray_ITEMSIZE(array);
  return std::all_of(PyArray_STRIDES(array), PyArray_STRIDES(array) + PyArray_NDIM(array),
                     [&](npy_intp stride) { return stride >= 0 && stride % size == 0; });
}

void expect_known_dtype(const std::string& name, nb::handle array) {
  if (find_dtype(PyArray_DESCR(as_array(array))) == kUndefined) {
    refuse(name, "has type " + text_of(dtype_of_array(array)) + ", which Marquet doesn't have");
  }
}

// The tensor of which `array` is a view, if that maps a file descriptor.
const Tensor* mapped_tensor(PyArrayObject* array) {
  PyObject* base = PyArray_BASE(array);
  while (base != nullptr && PyArray_Check(base)) base = PyArray_BASE(as_array(base));
  if (base == nullptr || !PyCapsule_IsValid(base, kTensorCapsule)) return nullptr;
  const auto* tensor = static_cast<const Tensor*>(PyCapsule_GetPointer(base, kTensorCapsule));
  return tensor->descriptor() >= 0 ? tensor : nullptr;
}

// The same view of a copy of the descriptor's memory, since NumPy would read a dma-buf without the bracket.
nb::object on_snapshot(PyArrayObject* array, const Tensor& mapped) {
  const Tensor snapshot = Tensor::copy_of(mapped);
  char* data =
      static_cast<char*>(snapshot.address()) + (PyArray_BYTES(array) - static_cast<char*>(mapped.address()));
  Py_INCREF(PyArray_DESCR(array));
  nb::object view =
      owned(PyArray_NewFromDescr(&PyArray_Type, PyArray_DESCR(array), PyArray_NDIM(array),
                                 PyArray_DIMS(array), PyArray_STRIDES(array), data, 0, nullptr));
  if (PyArray_SetBaseObject(as_array(view), share(snapshot).release().ptr()) != 0) throw nb::python_error();
  return view;
}

// A copy, once the submitted runs that write the tensor have ended.
Tensor read_in_turn(const TensorView& view) {
  const WithoutGil released;
  return Buffer(view).read();
}

const Buffer* buffer_in(nb::handle value) {
  const Buffer* buffer = nullptr;
  return nb::try_cast(value, buffer, false) ? buffer : nullptr;
}

// The library orders a run after the submitted ones that write its inputs, but never sees an array that is
// copied here.
void await_writers(nb::handle array) {
  const nb::object wait = nb::module_::import_("marquet._futures").attr("await_writers");
  owned(parking_at_exit([&] { return PyObject_CallOneArg(wait.ptr(), array.ptr()); }));
}

nb::object viewable_copy(nb::handle value) {
  await_writers(value);
  const Tensor* mapped = mapped_tensor(as_array(value));
  const nb::object source = mapped != nullptr ? on_snapshot(as_array(value), *mapped) : nb::borrow(value);
  PyArray_Descr* native = PyArray_DescrNewByteorder(PyArray_DESCR(as_array(source)), NPY_NATIVE);
  return owned(parking_at_exit(
      [&] { return PyArray_FromArray(as_array(source), native, NPY_ARRAY_DEFAULT | NPY_ARRAY_ENSURECOPY); }));
}

nb::object call_helper(const char* function, const nb::tuple& arguments) {
  const nb::object helper = nb::module_::import_("marquet._tensors").attr(function);
  return owned(parking_at_exit([&] { return PyObject_CallObject(helper.ptr(), arguments.ptr()); }));
}

const TensorInfo* find_info(const std::vector<TensorInfo>& infos, const std::string& name) {
  const auto info = std::ranges::find(infos, name, &TensorInfo::name);
  return info == infos.end() ? nullptr : &*info;
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
  References::watch_exit();
}

nb::object numpy_dtype(DType dtype) {
  if (dtype == kSequence || dtype == kMap || dtype == kString)
    return owned(PyArray_DescrFromType(NPY_OBJECT));
  for (const TypeRow& row : kTypes) {
    if (row.dtype != dtype) continue;
    if (row.numpy != NPY_NOTYPE) return owned(PyArray_DescrFromType(row.numpy));
    return owned(PyArray_DescrFromTypeObject(
        nb::object(nb::module_::import_("ml_dtypes").attr(dtype_name(dtype))).ptr()));
  }
  return nb::none();
}

DType dtype_named(const std::string& name) {
  if (name == dtype_name(kString)) return kString;
  for (const TypeRow& row : kTypes) {
    if (name == dtype_name(row.dtype)) return row.dtype;
  }
  throw InvalidInput("Marquet has no type " + name);
}

nb::object to_python(const Tensor& tensor) {
  if (!tensor.has_value()) return nb::none();
  if (tensor.dtype() == kSequence) {
    nb::list items;
    for (const Tensor& item : tensor.items()) items.append(to_python(item));
    return items;
  }
  if (tensor.dtype() == kString) return string_array(tensor);
  if (tensor.dtype() == kMap) return dicts_of(to_python(tensor.keys()), to_python(tensor.values()));
  const bool has_sign_bits = tensor.dtype() == kInt4 || tensor.dtype() == kInt2;
  return has_sign_bits ? share(with_spare_bits(tensor, false)) : share(tensor);
}

TensorView Loan::keep(nb::handle value) {
  PyArrayObject* array = as_array(value);
  const DType dtype = find_dtype(PyArray_DESCR(array));
  Shape shape(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
  Shape strides;
  if (!PyArray_IS_C_CONTIGUOUS(array)) {
    strides.assign(PyArray_STRIDES(array), PyArray_STRIDES(array) + PyArray_NDIM(array));
    for (int64_t& stride : strides) stride /= PyArray_ITEMSIZE(array);
  }
  void* data = PyArray_DATA(array);
  TensorView view = PyArray_ISWRITEABLE(array) ? TensorView(dtype, data, std::move(shape), std::move(strides))
                                               : TensorView(dtype, static_cast<const void*>(data),
                                                            std::move(shape), std::move(strides));
  const Tensor* mapped = mapped_tensor(array);
  if (mapped != nullptr && view.count() > 0) return mapped->part(std::move(view));
  return Tensor(std::move(view), arrays_.keep(value));
}

TensorView Loan::read(const std::string& name, nb::handle value, const std::vector<TensorInfo>& declared) {
  if (PyArray_Check(value.ptr())) {
    if (may_hold_text(value)) {
      const TensorInfo* info = find_info(declared, name);
      if (info == nullptr || info->dtype == kString) return read_strings(name, value);
      refuse(name, "has type " + text_of(dtype_of_array(value)) + ", but the model takes " +
                       dtype_name(info->dtype));
    }
    expect_known_dtype(name, value);
    if (!is_viewable(value)) {
      if (!may_copy_) refuse(name, std::string("needs a copy, which zero_copy bars: it is ") + kNotViewable);
      return read(name, viewable_copy(value), {});
    }
    TensorView view = keep(value);
    if (spare_bits(view.dtype()) == 0) return view;
    await_writers(value);
    return keep(share(with_spare_bits(view, view.dtype() == kInt4 || view.dtype() == kInt2)));
  }
  if (value.is_none()) return {};
  if (const Buffer* buffer = buffer_in(value)) return *buffer;
  const TensorInfo* info = find_info(declared, name);
  const DType dtype = info == nullptr ? kUndefined : info->dtype;
  if (dtype == kString) return read_strings(name, value);
  if (dtype == kMap) return read_map(*info, value);
  if (nb::hasattr(value, "__dlpack__") && !PyArray_CheckScalar(value.ptr())) {
    return read(name, from_dlpack<nb::ndarray<nb::ro>>(name, value), {});
  }
  if (dtype != kSequence)
    return read(name, call_helper("array_of", nb::make_tuple(name, value, numpy_dtype(dtype))), declared);
  if (!PyList_Check(value.ptr()) && !PyTuple_Check(value.ptr())) refuse(name, "must be a list of arrays");
  // A sequence's members may outlive the call as outputs, so they are copied.
  std::vector<Tensor> items;
  for (const nb::handle item : value) {
    if (info->item_dtype == kString) {
      items.push_back(read_strings(name, item));
      continue;
    }
    const TensorView view = read(name, item, {});
    items.push_back(view.bytes() > 0 ? read_in_turn(view) : Tensor::copy_of(view));
  }
  return Tensor::sequence(std::move(items));
}

Tensor Loan::read_map(const TensorInfo& info, nb::handle value) {
  const nb::object parts = call_helper(
      "map_parts",
      nb::make_tuple(info.name, value, numpy_dtype(info.key_dtype), numpy_dtype(info.item_dtype)));
  // As a sequence's members, these may outlive the call.
  return Tensor::map(Tensor::copy_of(read(info.name, parts[0], {})),
                     Tensor::copy_of(read(info.name, parts[1], {})));
}

TensorView Loan::write(const std::string& name, nb::handle value) {
  if (!PyArray_Check(value.ptr())) {
    if (const Buffer* buffer = buffer_in(value)) return *buffer;
    if (!nb::hasattr(value, "__dlpack__"))
      refuse(name, "needs a NumPy or DLPack array, or a Buffer, to be written into");
    return write(name, from_dlpack<nb::ndarray<>>(name, value));
  }
  if (may_hold_text(value))
    refuse(name, "can't be written into an array of strings or objects: leave it out of `out`");
  expect_known_dtype(name, value);
  if (!is_viewable(value)) {
    refuse(name, std::string("can't be written into an array that is ") + kNotViewable);
  }
  return keep(value);
}

}  // namespace marquet::python
