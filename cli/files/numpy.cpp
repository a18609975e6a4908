#include "files/numpy.hpp"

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
    refuse("it holds NumPy's type {}, which can't be read: save it as float32 or another plain number type",
           description.substr(0, description.find(',')));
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

  std::string header = formatted("{{'descr': '{}{}', 'fortran_order': False, 'shape': (",
                                 dtype_size(tensor.dtype()) == 1 ? "|" : "<", type->first);
  for (const int64_t size : tensor.shape()) header += formatted("{}, ", size);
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

Npz::Npz(std::string_view content) : archive_(content) {
  if (content.size() > INT_MAX) refuse("archives over 2 GiB can't be read: save the arrays as .npy files");
  constexpr std::string_view kSuffix = ".npy";
  for (const Zip::Member& member : archive_.members()) {
    if (!member.name.ends_with(kSuffix)) continue;
    names_.push_back(member.name.substr(0, member.name.size() - kSuffix.size()));
    members_.push_back(&member);
  }
  if (names_.empty())
    refuse("it is a zip archive with no NumPy arrays, such as a spreadsheet or a PyTorch file");
}

Tensor Npz::read(size_t index) {
  return read_npy(archive_.read(*members_[index], formatted("array {}", quote(names_[index]))));
}

}  // namespace marquet::cli
