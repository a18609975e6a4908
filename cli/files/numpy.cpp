#include "files/numpy.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <climits>

#include "files/bytes.hpp"
#include "files/disk.hpp"
#include "tensors.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

using enum DType;
constexpr std::pair<std::string_view, DType> kCodes[] = {
    {"f4", kFloat32}, {"f8", kFloat64}, {"f2", kFloat16},  {"i1", kInt8},   {"i2", kInt16},
    {"i4", kInt32},   {"i8", kInt64},   {"u1", kUint8},    {"u2", kUint16}, {"u4", kUint32},
    {"u8", kUint64},  {"b1", kBool},    {"c8", kComplex64}};

// The header is a Python dict. Returns the text from a key's value on.
std::string_view after_key(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) refuse("its NumPy header has no ", key);
  return trim(header.substr(colon + 1));
}

Shape shape_in(std::string_view header) {
  const std::string_view tuple = after_key(header, "shape");
  if (!tuple.starts_with('(')) refuse("its NumPy header has no shape");
  Shape shape;
  for (std::string_view size : split(tuple.substr(1, tuple.find(')') - 1), ',')) {
    size = trim(size.substr(0, size.find('L')));  // Python 2 wrote 3L.
    if (size.empty()) continue;
    const std::optional<int64_t> parsed = parse_integer(size);
    if (!parsed) refuse("its NumPy header has ", quote(size), " for a size");
    shape.push_back(*parsed);
  }
  return shape;
}

// Damage leaves the result unfinished, which its checksum then shows.
std::string inflated(std::string_view packed, size_t size) {
  std::string result(size, '\0');
  z_stream stream{};
  stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
  stream.avail_in = packed.size();
  stream.next_out = reinterpret_cast<Bytef*>(result.data());
  stream.avail_out = size;
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  inflate(&stream, Z_FINISH);
  inflateEnd(&stream);
  return result;
}

}  // namespace

bool is_npy(std::string_view content) { return content.starts_with(kMagic); }
bool is_npz(std::string_view content) { return content.starts_with("PK\3\4"); }

Tensor read_npy(std::string_view content) {
  if (!is_npy(content)) refuse("it is not a NumPy array");
  const size_t length_bytes = little_endian(content, 6, 1) == 1 ? 2 : 4;
  const std::string_view header = slice(content, 8 + length_bytes, little_endian(content, 8, length_bytes));
  const std::string_view description = after_key(header, "descr");
  const std::string_view code = slice(description, 2, 2);
  const auto* type =
      std::find_if(std::begin(kCodes), std::end(kCodes), [&](const auto& row) { return row.first == code; });
  if (description.starts_with('[')) refuse("it holds records, not plain numbers");
  if (type == std::end(kCodes) || slice(description, 4, 1) != description.substr(0, 1)) {
    refuse("it holds NumPy's type ", description.substr(0, description.find(',')),
           ", which can't be read: save it as float32 or another plain number type");
  }
  const Shape shape = shape_in(header);
  Tensor stored = tensor_from_bytes(content.substr(8 + length_bytes + header.size()), type->second, shape);
  auto* bytes = static_cast<char*>(stored.address());
  if (description[1] == '>') {
    const int64_t word = type->second == kComplex64 ? 4 : dtype_size(type->second);
    for (int64_t at = 0; at < stored.bytes(); at += word) std::reverse(bytes + at, bytes + at + word);
  }
  if (!after_key(header, "fortran_order").starts_with("True") || stored.count() == 0) return stored;
  Shape strides(shape.size(), 1);
  for (size_t axis = 1; axis < shape.size(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];
  return Tensor::copy_of(TensorView(type->second, bytes, shape, strides));
}

void write_npy(const std::string& path, const Tensor& tensor) {
  const auto* type = std::find_if(std::begin(kCodes), std::end(kCodes),
                                  [&](const auto& row) { return row.second == tensor.dtype(); });
  if (type == std::end(kCodes))
    return write_npy(path, cast(tensor, is_real(tensor.dtype()) ? kFloat32 : kInt8));
  if (!tensor.strides().empty()) return write_npy(path, Tensor::copy_of(tensor));

  std::string header = cat("{'descr': '", dtype_size(tensor.dtype()) == 1 ? "|" : "<", type->first,
                           "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : tensor.shape()) header += cat(size, ", ");
  header += "), }";
  const size_t preamble = kMagic.size() + 4;
  header.append(63 - (preamble + header.size()) % 64, ' ').append("\n");
  const std::string version_and_length{1, 0, static_cast<char>(header.size()),
                                       static_cast<char>(header.size() >> 8)};
  write_file(path, {kMagic,
                    version_and_length,
                    header,
                    {static_cast<const char*>(tensor.address()), static_cast<size_t>(tensor.bytes())}});
}

// The offsets are those of the zip format's APPNOTE, sections 4.3.7, 4.3.12 and 4.3.16.
Npz::Npz(std::string_view content) : content_(content) {
  if (content.size() > INT_MAX) refuse("archives over 2 GiB can't be read: save the arrays as .npy files");
  const size_t end = content.rfind("PK\5\6");
  if (end == std::string_view::npos) refuse("the file is cut off");
  size_t entry = little_endian(content, end + 16, 4);
  for (size_t left = little_endian(content, end + 10, 2); left > 0; --left) {
    if (slice(content, entry, 4) != "PK\1\2") refuse("the archive's directory is damaged");
    const std::string_view name = slice(content, entry + 46, little_endian(content, entry + 28, 2));
    if (name.ends_with(".npy")) {
      names_.emplace_back(name.substr(0, name.size() - 4));
      entries_.push_back(entry);
    }
    entry += 46 + name.size() + little_endian(content, entry + 30, 2) + little_endian(content, entry + 32, 2);
  }
  if (names_.empty())
    refuse("it is a zip archive with no NumPy arrays, such as a spreadsheet or a PyTorch file");
}

Tensor Npz::read(size_t index) const {
  constexpr size_t kStored = 0;
  constexpr size_t kDeflated = 8;
  constexpr size_t kBestRatio = 1032;  // That deflate can reach.
  const auto field = [&](size_t offset, size_t size) {
    return little_endian(content_, entries_[index] + offset, size);
  };
  const size_t header = field(42, 4);
  const size_t start =
      header + 30 + little_endian(content_, header + 26, 2) + little_endian(content_, header + 28, 2);
  std::string_view member = slice(content_, start, field(20, 4));
  std::string unpacked;
  if (field(10, 2) == kDeflated) {
    const size_t size = field(24, 4);
    if (size > INT_MAX || size > member.size() * kBestRatio)
      refuse("array ", quote(names_[index]), " is too large or damaged");
    unpacked = inflated(member, size);
    member = unpacked;
  } else if (field(10, 2) != kStored) {
    refuse("array ", quote(names_[index]), " is compressed in a way that NumPy doesn't write");
  }
  if (crc32(0, reinterpret_cast<const Bytef*>(member.data()), member.size()) != field(16, 4))
    refuse("array ", quote(names_[index]), " is damaged: its checksum is wrong");
  return read_npy(member);
}

}  // namespace marquet::cli
