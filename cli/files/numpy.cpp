#include "files/numpy.hpp"

#include <utf8proc.h>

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
  if (colon == std::string_view::npos) refuse("its NumPy header has no {}", key);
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
    if (!parsed) refuse("its NumPy header has {} for a size", quote(size));
    shape.push_back(*parsed);
  }
  return shape;
}

Tensor read_numbers(std::string_view data, std::string_view marked, const Shape& shape) {
  const std::string_view code = marked.substr(1);
  const bool is_swapped = marked[0] == '>';
  const auto* type =
      std::find_if(std::begin(kCodes), std::end(kCodes), [&](const auto& row) { return row.first == code; });
  if (type == std::end(kCodes)) {
    refuse("it holds NumPy's type {}, which can't be read: save it as float32 or another plain number type{}",
           quote(marked), code == "O" ? ", or strings with astype(str)" : "");
  }
  Tensor stored = tensor_from_bytes(data, type->second, shape);
  auto* bytes = static_cast<char*>(stored.address());
  const int64_t word = type->second == kComplex64 ? 4 : dtype_size(type->second);
  for (int64_t at = 0; is_swapped && at < stored.bytes(); at += word)
    std::reverse(bytes + at, bytes + at + word);
  return stored;
}

// As in Python, a byte that is not UTF-8 stands in text as a lone surrogate: this plus its value.
constexpr int32_t kEscapedByte = 0xdc00;

std::string utf8_of(std::string_view units, bool is_swapped) {
  std::string text;
  for (size_t at = 0; at < units.size(); at += 4) {
    const auto stored = static_cast<uint32_t>(little_endian(units, at, 4));
    const auto code = static_cast<int32_t>(is_swapped ? __builtin_bswap32(stored) : stored);
    if (code >= kEscapedByte + 0x80 && code <= kEscapedByte + 0xff) {
      text += static_cast<char>(code - kEscapedByte);
      continue;
    }
    if (code < 0 || !utf8proc_codepoint_valid(code))
      refuse("one of its strings has a character that is not Unicode");
    uint8_t bytes[4];
    text.append(reinterpret_cast<const char*>(bytes), utf8proc_encode_char(code, bytes));
  }
  return text;
}

// Each string fills the same width with zeros, in bytes for S and in UTF-32 for U.
Tensor read_strings(std::string_view data, std::string_view marked, const Shape& shape) {
  const std::string_view code = marked.substr(1);
  const bool is_swapped = marked[0] == '>';
  const int64_t length = parse_integer(code.substr(1)).value_or(0);
  if (length <= 0 || length > INT_MAX) refuse("its NumPy header has {} for a type", quote(code));
  const size_t width = length * (code[0] == 'U' ? 4 : 1);
  const int64_t count = TensorView(kUint8, "", shape).count();
  if (data.size() % width != 0 || static_cast<int64_t>(data.size() / width) != count)
    refuse("it has {} bytes of data, but {} strings of {} bytes each", data.size(), count, width);
  std::vector<std::string> texts;
  for (; !data.empty(); data.remove_prefix(width)) {
    std::string text =
        code[0] == 'U' ? utf8_of(data.substr(0, width), is_swapped) : std::string(data.substr(0, width));
    text.resize(text.find_last_not_of('\0') + 1);
    texts.push_back(std::move(text));
  }
  return Tensor::strings(texts, shape);
}

void write_array(const std::string& path, const std::string& type, const Shape& shape,
                 std::string_view data) {
  std::string header = formatted("{{'descr': '{}', 'fortran_order': False, 'shape': (", type);
  for (const int64_t size : shape) header += formatted("{}, ", size);
  header += "), }";
  const size_t preamble = kMagic.size() + 4;
  header.append(63 - (preamble + header.size()) % 64, ' ').append("\n");
  const std::string version_and_length{1, 0, static_cast<char>(header.size()),
                                       static_cast<char>(header.size() >> 8)};
  write_file(path, {kMagic, version_and_length, header, data});
}

void write_strings(const std::string& path, const Tensor& tensor) {
  std::vector<std::u32string> texts;
  size_t length = 1;
  for (const std::string& text : texts_of(tensor)) {
    std::u32string& codes = texts.emplace_back();
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    for (int64_t at = 0; at < std::ssize(text);) {
      int32_t code = 0;
      const int64_t size = utf8proc_iterate(bytes + at, std::ssize(text) - at, &code);
      codes += static_cast<char32_t>(size > 0 ? code : kEscapedByte + bytes[at]);
      at += std::max<int64_t>(size, 1);
    }
    length = std::max(length, codes.size());
  }
  std::u32string all;
  all.reserve(texts.size() * length);
  for (const std::u32string& codes : texts) all.append(codes).append(length - codes.size(), 0);
  write_array(path, formatted("<U{}", length), tensor.shape(),
              {reinterpret_cast<const char*>(all.data()), all.size() * sizeof(char32_t)});
}

}  // namespace

bool is_npy(std::string_view content) { return content.starts_with(kMagic); }
bool is_npz(std::string_view content) { return content.starts_with("PK\3\4"); }

Tensor read_npy(std::string_view content) {
  if (!is_npy(content)) refuse("it is not a NumPy array");
  const size_t length_bytes = little_endian(content, 6, 1) == 1 ? 2 : 4;
  const std::string_view header = slice(content, 8 + length_bytes, little_endian(content, 8, length_bytes));
  const std::string_view description = after_key(header, "descr");
  if (description.starts_with('[')) refuse("it holds records, not plain numbers");
  // Such as <f4: the byte order, and then the type's code.
  const std::string_view marked = slice(description, 1, description.find(description.substr(0, 1), 1) - 1);
  if (marked.size() < 2) refuse("its NumPy header has {} for a type", quote(marked));
  const std::string_view data = content.substr(8 + length_bytes + header.size());
  const Shape shape = shape_in(header);
  Tensor stored = marked[1] == 'U' || marked[1] == 'S' ? read_strings(data, marked, shape)
                                                       : read_numbers(data, marked, shape);
  if (!after_key(header, "fortran_order").starts_with("True") || stored.count() == 0) return stored;
  Shape strides(shape.size(), 1);
  for (size_t axis = 1; axis < shape.size(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];
  return Tensor::copy_of(TensorView(stored.dtype(), stored.address(), shape, strides));
}

void write_npy(const std::string& path, const Tensor& tensor) {
  if (tensor.dtype() == kString) return write_strings(path, tensor);
  const auto* type = std::find_if(std::begin(kCodes), std::end(kCodes),
                                  [&](const auto& row) { return row.second == tensor.dtype(); });
  if (type == std::end(kCodes))
    return write_npy(path, cast(tensor, is_real(tensor.dtype()) ? kFloat32 : kInt8));
  if (!tensor.strides().empty()) return write_npy(path, Tensor::copy_of(tensor));
  write_array(path, formatted("{}{}", dtype_size(tensor.dtype()) == 1 ? "|" : "<", type->first),
              tensor.shape(),
              {static_cast<const char*>(tensor.address()), static_cast<size_t>(tensor.bytes())});
}

Npz::Npz(std::string_view content) try : archive_(std::as_bytes(std::span(content))) {
  if (content.size() > INT_MAX) refuse("archives over 2 GiB can't be read: save the arrays as .npy files");
  constexpr std::string_view kSuffix = ".npy";
  for (const ZipArchive::Entry& member : archive_.entries()) {
    if (!member.name.ends_with(kSuffix)) continue;
    names_.push_back(member.name.substr(0, member.name.size() - kSuffix.size()));
    members_.push_back(&member);
  }
  if (names_.empty())
    refuse("it is a zip archive with no NumPy arrays, such as a spreadsheet or a PyTorch file");
} catch (const InvalidModel& error) {
  throw InvalidInput(error.what());
}

Tensor Npz::read(size_t index) try {
  const ZipArchive::Entry& member = *members_[index];
  archive_.open(member);
  if (member.size > INT_MAX) refuse("array {} is over 2 GiB, or damaged", quote(names_[index]));
  std::string bytes(member.size, '\0');
  archive_.read(member, std::as_writable_bytes(std::span(bytes)));
  return read_npy(bytes);
} catch (const InvalidModel& error) {
  throw InvalidInput(error.what());
} catch (const Unsupported& error) {
  throw InvalidInput(error.what());
}

}  // namespace marquet::cli
