#include "formats/onnx/tensors.hpp"

#include <bit>
#include <charconv>
#include <cstring>

#include "base/dims.hpp"
#include "base/message.hpp"
#include "formats/onnx/proto.hpp"
#include "formats/onnx/wire.hpp"
#include "graph/convert.hpp"
#include "graph/strings.hpp"

namespace marquet::onnx {

static_assert(std::endian::native == std::endian::little, "tensors are read in place");

struct TensorProto {
  DType dtype = DType::kUndefined;
  Shape shape;
  std::optional<std::string_view> raw;
  Names float_runs;  // Of float_data or double_data.
  Ints integers;     // Of int32_data, int64_data or uint64_data.
  Names strings;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

namespace {

std::span<const std::byte> as_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

TensorProto parse_tensor(std::string_view message) {
  TensorProto tensor;
  int64_t type_number = 0;
  for (Fields field(message); field.next();) {
    const uint32_t tag = field.tag();
    if (tag == 1) field.append_integers(tensor.shape);
    if (tag == 2) type_number = field.integer();
    if (tag == 3) unsupported("tensors that are stored in segments are not supported");
    if (tag == 4) tensor.float_runs.push_back(field.fixed_width(sizeof(float)));
    if (tag == 10) tensor.float_runs.push_back(field.fixed_width(sizeof(double)));
    if (tag == 5 || tag == 7 || tag == 11) field.append_integers(tensor.integers);
    if (tag == 6) tensor.strings.push_back(field.bytes());
    if (tag == 9) tensor.raw = field.bytes();
    if (tag == 13) tensor.external.insert(parse_entry(field.bytes()));
    if (tag == 14) tensor.is_external = field.integer() == 1;
  }
  tensor.dtype = element_type(type_number);
  return tensor;
}

// What raw_data would hold for a tensor that lists its elements. An integer holds an element's bits, or a
// byte of packed ones.
FileBytes raw_form(const TensorProto& tensor) {
  const DType dtype = tensor.dtype;
  const bool in_floats = dtype == DType::kFloat32 || dtype == DType::kFloat64 || dtype == DType::kComplex64;
  require(in_floats ? tensor.integers.empty() : tensor.float_runs.empty(),
          "the {} elements are in a field for another type", dtype);
  std::string raw;
  for (const std::string_view run : tensor.float_runs) raw += run;
  for (const int64_t integer : tensor.integers) {
    const int64_t element = dtype == DType::kBool ? integer != 0 : integer;
    raw.append(reinterpret_cast<const char*>(&element), dtype_size(dtype));
  }
  return FileBytes::copy(as_bytes(raw));
}

int64_t external_number(const TensorProto& tensor, std::string_view key, int64_t otherwise) {
  const auto found = tensor.external.find(key);
  if (found == tensor.external.end()) return otherwise;
  const std::string_view text = found->second;
  int64_t number = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  require(number >= 0 && end == text.data() + text.size(), "the external data's {} is {}", key, Quoted{text});
  return number;
}

// Where each of a sparse tensor's values goes, as a row-major index.
Ints sparse_places(const Constant& indices, int64_t count, const Shape& shape) {
  const bool is_flat = indices.shape() == Shape{count};
  require(indices.dtype() == DType::kInt64 && (is_flat || indices.shape() == Shape{count, std::ssize(shape)}),
          "a sparse tensor of shape {} with {} values has {} indices of shape {}", shape, count,
          indices.dtype(), indices.shape());
  const Shape bounds = is_flat ? Shape{element_count(shape)} : shape;
  const Ints coordinates = integers_of(indices);
  auto coordinate = coordinates.begin();
  Ints places(count);
  for (int64_t& place : places) {
    for (const int64_t bound : bounds) {
      require(*coordinate >= 0 && *coordinate < bound, "sparse index {} is outside shape {}", *coordinate,
              shape);
      place = place * bound + *coordinate++;
    }
  }
  return places;
}

}  // namespace

void TensorReader::admit(DType dtype, const Shape& shape, int64_t characters) {
  if (std::ssize(shape) > limits_.rank) {
    fail(Fault::kLimit, "the tensor has {} axes, past the rank limit of {}", shape.size(), limits_.rank);
  }
  for (const int64_t size : shape) require(size >= 0, "the tensor has the size {}", size);
  held_bytes_ = checked_add(held_bytes_, checked_mul(element_count(shape), dtype_size(dtype)));
  held_bytes_ = checked_add(held_bytes_, characters);
  if (held_bytes_ > limits_.memory_bytes) {
    fail(Fault::kLimit,
         "with this tensor of shape {} the constants take {} bytes, past the memory_bytes limit of {}", shape,
         held_bytes_, limits_.memory_bytes);
  }
}

ConstantPtr TensorReader::external(const TensorProto& tensor) {
  const auto location = tensor.external.find("location");
  const FileBytes& file = external_.open(location == tensor.external.end() ? "" : location->second);
  const int64_t offset = external_number(tensor, "offset", 0);
  int64_t length = external_number(tensor, "length", 0);
  if (length == 0) length = stored_size(tensor.dtype, tensor.shape);
  require(offset <= std::ssize(file.bytes) && length <= std::ssize(file.bytes) - offset,
          "the external data file {} is cut off (truncated): it has {} bytes, but the tensor takes {} from "
          "offset {}",
          Quoted{file.path}, file.bytes.size(), length, offset);
  return file.constant(file.bytes.subspan(offset, length), tensor.dtype, tensor.shape);
}

ConstantPtr TensorReader::strings(std::span<const std::string_view> texts, Shape shape) {
  admit(DType::kString, shape, characters_of(texts));
  require(element_count(shape) == std::ssize(texts), "the tensor has shape {}, but lists {} strings", shape,
          texts.size());
  return std::make_shared<Constant>(string_tensor(texts, std::move(shape)));
}

ConstantPtr TensorReader::dense(std::string_view message) {
  const TensorProto tensor = parse_tensor(message);
  if (tensor.dtype == DType::kString) {
    require(!tensor.is_external && tensor.raw.value_or("").empty() && tensor.float_runs.empty() &&
                tensor.integers.empty(),
            "strings must be listed in string_data");
    return strings(tensor.strings, tensor.shape);
  }
  require(tensor.strings.empty(), "the {} elements are in a field for another type", tensor.dtype);
  admit(tensor.dtype, tensor.shape);
  if (tensor.is_external) return external(tensor);
  const bool is_listed = !tensor.float_runs.empty() || !tensor.integers.empty();
  if (!is_listed) return file_.constant(as_bytes(tensor.raw.value_or("")), tensor.dtype, tensor.shape);
  require(tensor.raw.value_or("").empty(), "the tensor has both raw and listed elements");
  if (tensor.dtype == DType::kFloat32 && tensor.float_runs.size() == 1) {
    return file_.constant(as_bytes(tensor.float_runs[0]), tensor.dtype, tensor.shape);
  }
  const FileBytes raw = raw_form(tensor);
  return raw.constant(raw.bytes, tensor.dtype, tensor.shape);
}

ConstantPtr TensorReader::sparse(std::string_view message) {
  ConstantPtr values;
  ConstantPtr indices;
  Shape shape;
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) values = dense(field.bytes());
    if (field.tag() == 2) indices = dense(field.bytes());
    if (field.tag() == 3) field.append_integers(shape);
  }
  require(values && (indices || values->count() == 0), "the sparse tensor lacks its values or indices");
  admit(values->dtype(), shape);
  const Ints places = values->count() == 0 ? Ints{} : sparse_places(*indices, values->count(), shape);
  Tensor tensor(values->dtype(), shape);
  auto* target = static_cast<std::byte*>(tensor.address());
  const int64_t width = dtype_size(values->dtype());
  const bool has_strings = values->dtype() == DType::kString;
  if (!has_strings) std::fill_n(target, tensor.bytes(), std::byte{0});
  for (size_t index = 0; index < places.size(); ++index) {
    std::memcpy(target + places[index] * width, values->bytes() + index * width, width);
  }
  return std::make_shared<Constant>(has_strings ? Tensor::copy_of(tensor) : std::move(tensor));
}

}  // namespace marquet::onnx
