#include "files/onnx_tensor.hpp"

#include <protozero/pbf_reader.hpp>

#include "tensors.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

using protozero::pbf_wire_type;

enum Field : uint8_t {
  kDims = 1,
  kDataType = 2,
  kFloatData = 4,
  kInt32Data = 5,
  kStringData = 6,
  kInt64Data = 7,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUint64Data = 11,
  kExternalData = 13,
};

template <class T>
void append_bytes(std::string& bytes, T value, size_t size = sizeof(T)) {
  bytes.append(reinterpret_cast<const char*>(&value), size);
}

void read_integers(protozero::pbf_reader& reader, std::vector<int64_t>& integers) {
  if (reader.wire_type() == pbf_wire_type::varint) return integers.push_back(reader.get_int64());
  if (reader.wire_type() != pbf_wire_type::length_delimited)
    throw protozero::unknown_pbf_wire_type_exception();
  for (const int64_t value : reader.get_packed_int64()) integers.push_back(value);
}

void read_bytes(protozero::pbf_reader& reader, std::string& bytes) {
  if (reader.wire_type() == pbf_wire_type::fixed32) return append_bytes(bytes, reader.get_fixed32());
  if (reader.wire_type() == pbf_wire_type::fixed64) return append_bytes(bytes, reader.get_fixed64());
  if (reader.wire_type() != pbf_wire_type::length_delimited)
    throw protozero::unknown_pbf_wire_type_exception();
  bytes += reader.get_bytes();
}

// ONNX packs types narrower than a byte from the low bits up; Marquet gives each element a byte.
std::string unpack(const std::string& packed, DType dtype, const Shape& shape) {
  const bool is_signed = dtype == DType::kInt4 || dtype == DType::kInt2;
  const bool has_two_bits = dtype == DType::kInt2 || dtype == DType::kUint2;
  if (!is_signed && !has_two_bits && dtype != DType::kUint4 && dtype != DType::kFloat4E2M1) return packed;
  const int bits = has_two_bits ? 2 : 4;
  std::string bytes;
  for (const char byte : packed) {
    for (int shift = 8 - bits; shift >= 0; shift -= bits) {
      const auto high = static_cast<uint8_t>(byte << shift);
      bytes += static_cast<char>(is_signed ? static_cast<int8_t>(high) >> (8 - bits) : high >> (8 - bits));
    }
  }
  const int64_t padding = std::ssize(bytes) - TensorView(dtype, "", shape).count();
  if (padding > 0 && padding < 8 / bits) bytes.resize(bytes.size() - padding);
  return bytes;
}

}  // namespace

NamedTensor read_onnx_tensor(std::string_view content) try {
  Shape shape;
  std::vector<int64_t> types;
  std::vector<int64_t> integers;
  std::vector<std::string> texts;
  std::string name;
  std::string bytes;
  for (protozero::pbf_reader reader(content.data(), content.size()); reader.next();) {
    switch (reader.tag()) {
      case kDims:
        read_integers(reader, shape);
        break;
      case kDataType:
        read_integers(reader, types);
        break;
      case kInt32Data:
      case kInt64Data:
      case kUint64Data:
        read_integers(reader, integers);
        break;
      case kFloatData:
      case kDoubleData:
      case kRawData:
        read_bytes(reader, bytes);
        break;
      case kStringData:
        read_bytes(reader, texts.emplace_back());
        break;
      case kName:
        read_bytes(reader, name);
        break;
      case kExternalData:
        refuse("its data lies in another file");
      default:
        reader.skip();
    }
  }
  if (types.size() != 1 || types[0] <= 0 || types[0] > UINT8_MAX) refuse("it is not an ONNX tensor");
  const auto dtype = static_cast<DType>(types[0]);
  if (dtype_size(dtype) == 0) refuse("it has ONNX's type {}, which Marquet doesn't have", types[0]);
  if (dtype == DType::kString) {
    const int64_t count = TensorView(DType::kUint8, "", shape).count();
    if (count != std::ssize(texts))
      refuse("it has {}, but its shape {} takes {}", counted(std::ssize(texts), "string"), shape, count);
    return {name, Tensor::strings(texts, shape)};
  }
  for (const int64_t value : integers) append_bytes(bytes, value, dtype_size(dtype));
  return {name, tensor_from_bytes(unpack(bytes, dtype, shape), dtype, shape)};
} catch (const protozero::exception&) {
  refuse("it is not an ONNX tensor, or is cut off");
}

}  // namespace marquet::cli
