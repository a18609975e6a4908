#include "values.hpp"

#include <algorithm>
#include <climits>

#include "armnn/Descriptors.hpp"
#include "armnn/TypesUtils.hpp"
#include "marquet/builder.hpp"
#include "marquet/model.hpp"

namespace armnn {
namespace {

using marquet::DType;

struct TypeRow {
  DataType type;
  DType dtype;
};

// A model's tensor gets the first row with its dtype.
constexpr TypeRow kTypes[] = {{DataType::Float32, DType::kFloat32},   {DataType::Float16, DType::kFloat16},
                              {DataType::BFloat16, DType::kBfloat16}, {DataType::QAsymmU8, DType::kUint8},
                              {DataType::QAsymmS8, DType::kInt8},     {DataType::QSymmS8, DType::kInt8},
                              {DataType::QSymmS16, DType::kInt16},    {DataType::Signed32, DType::kInt32},
                              {DataType::Signed64, DType::kInt64},    {DataType::Boolean, DType::kBool}};

const TypeRow& row_of(DataType type) {
  for (const TypeRow& row : kTypes) {
    if (row.type == type) return row;
  }
  throw InvalidArgumentException(formatted("{} is not a DataType", static_cast<int>(type)));
}

unsigned int checked_product(unsigned int a, unsigned int b) {
  if (b != 0 && a > UINT_MAX / b) throw InvalidArgumentException("a tensor's size does not fit in 32 bits");
  return a * b;
}

}  // namespace

TensorShape::TensorShape(Dimensionality dimensionality) : dimensionality_(dimensionality) {
  if (dimensionality == Dimensionality::Scalar) rank_ = sizes_[0] = 1;
}

TensorShape::TensorShape(unsigned int rank, bool specified) : rank_(rank) {
  if (rank == 0 || rank > MaxNumOfTensorDimensions) {
    throw InvalidArgumentException(formatted("a TensorShape has 1 to 6 dimensions, not {}", rank));
  }
  std::fill_n(open_.begin(), rank, !specified);
}

TensorShape::TensorShape(unsigned int rank, const unsigned int* sizes) : TensorShape(rank) {
  if (sizes == nullptr) throw InvalidArgumentException("a TensorShape's sizes are null");
  std::copy_n(sizes, rank, sizes_.begin());
}

TensorShape::TensorShape(unsigned int rank, const unsigned int* sizes, const bool* specified)
    : TensorShape(rank, sizes) {
  if (specified == nullptr) throw InvalidArgumentException("a TensorShape's specificities are null");
  for (unsigned int axis = 0; axis < rank; ++axis) open_[axis] = !specified[axis];
}

TensorShape::TensorShape(std::initializer_list<unsigned int> sizes)
    : TensorShape(sizes.size(), sizes.begin()) {}

TensorShape::TensorShape(std::initializer_list<unsigned int> sizes, std::initializer_list<bool> specified) {
  if (sizes.size() != specified.size()) {
    throw InvalidArgumentException("a TensorShape needs as many specificities as sizes");
  }
  *this = TensorShape(sizes.size(), sizes.begin(), specified.begin());
}

unsigned int TensorShape::checked(unsigned int axis) const {
  if (axis < rank_) return axis;
  throw InvalidArgumentException(formatted("a shape of {} dimensions has no dimension {}", rank_, axis));
}

bool TensorShape::operator==(const TensorShape& other) const {
  return dimensionality_ == other.dimensionality_ && detail::shape_of(*this) == detail::shape_of(other);
}

unsigned int TensorShape::GetNumElements() const {
  unsigned int count = rank_ == 0 ? 0 : 1;
  for (unsigned int axis = 0; axis < rank_; ++axis)
    count = checked_product(count, open_[axis] ? 1 : sizes_[axis]);
  return count;
}

bool TensorShape::AreAllDimensionsSpecified() const {
  return rank_ > 0 && std::find(open_.begin(), open_.end(), true) == open_.end();
}

bool TensorShape::IsAtLeastOneDimensionSpecified() const {
  return std::count(open_.begin(), open_.end(), true) < rank_;
}

void TensorShape::SetDimensionSize(unsigned int axis, unsigned int size) {
  sizes_[checked(axis)] = size;
  open_[axis] = false;
}

bool TensorInfo::IsTypeSpaceMatch(const TensorInfo& other) const {
  return type_ == other.type_ && detail::quantization_of(*this) == detail::quantization_of(other);
}

bool TensorInfo::operator==(const TensorInfo& other) const {
  return shape_ == other.shape_ && constant_ == other.constant_ && IsTypeSpaceMatch(other);
}

unsigned int TensorInfo::GetNumBytes() const {
  return checked_product(GetNumElements(), GetDataTypeSize(type_));
}

bool TensorInfo::IsQuantized() const { return IsQuantizedType(type_); }

PermutationVector::PermutationVector(const ValueType* axes, SizeType count) {
  if (axes == nullptr && count > 0) throw InvalidArgumentException("a PermutationVector's axes are null");
  axes_.assign(axes, axes + count);
  for (ValueType axis = 0; axis < count; ++axis) {
    if (std::find(begin(), end(), axis) != end()) continue;
    throw InvalidArgumentException(formatted("a PermutationVector lacks axis {}", axis));
  }
}

bool PermutationVector::IsInverse(const PermutationVector& other) const {
  return IsEqual(detail::inverse(other));
}

PermutationVector::ValueType PermutationVector::operator[](SizeType index) const {
  if (index < GetSize()) return axes_[index];
  throw InvalidArgumentException(formatted("the PermutationVector has no entry {}", index));
}

Status OriginsDescriptor::SetViewOriginCoord(uint32_t view, uint32_t axis, uint32_t value) {
  if (view >= GetNumViews() || axis >= rank_) return Status::Failure;
  origins_[view][axis] = value;
  return Status::Success;
}

void OriginsDescriptor::ReorderOrigins(const unsigned int* sources, unsigned int count) {
  if (count != GetNumViews()) throw InvalidArgumentException("the new order needs an entry for each view");
  const OriginsDescriptor old = *this;
  for (unsigned int view = 0; view < count; ++view)
    std::copy_n(old.GetViewOrigin(sources[view]), rank_, origins_[view].begin());
}

const uint32_t* OriginsDescriptor::GetViewOrigin(uint32_t view) const {
  if (view < GetNumViews()) return origins_[view].data();
  throw InvalidArgumentException(formatted("the descriptor has no view {}", view));
}

void VerifyTensorInfoDataType(const TensorInfo& info, DataType type) {
  if (info.GetDataType() == type) return;
  throw Exception(formatted("the tensor is {}, not {}", detail::text_of(info), GetDataTypeName(type)));
}

std::ostream& operator<<(std::ostream& out, const TensorShape& shape) {
  if (shape.GetDimensionality() == Dimensionality::NotSpecified)
    return out << "[Dimensionality Not Specified]";
  out << "[";
  for (unsigned int axis = 0; axis < shape.GetNumDimensions(); ++axis)
    out << (axis > 0 ? "," : "") << (shape.GetDimensionSpecificity(axis) ? std::to_string(shape[axis]) : "?");
  return out << "]";
}

namespace detail {

DType dtype_of(DataType type) { return row_of(type).dtype; }

marquet::Shape shape_of(const TensorShape& shape) {
  marquet::Shape sizes;
  if (shape.GetDimensionality() == Dimensionality::Scalar) return sizes;
  for (unsigned int axis = 0; axis < shape.GetNumDimensions(); ++axis) {
    sizes.push_back(shape.GetDimensionSpecificity(axis) ? int64_t{shape[axis]} : -1);
  }
  return sizes;
}

bool fits(const marquet::Shape& declared, const marquet::Shape& made) {
  return std::equal(declared.begin(), declared.end(), made.begin(), made.end(),
                    [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; });
}

marquet::Quantization quantization_of(const TensorInfo& info) {
  if (!info.IsQuantized()) return {};
  // Arm NN's accelerated backends use TFLite's fixed-point arithmetic too.
  marquet::Quantization result{.scales = {info.GetQuantizationScale()},
                               .rounding = marquet::Quantization::Rounding::kTflite};
  if (info.HasMultipleQuantizationScales()) {
    result.scales = info.GetQuantizationScales();
    result.axis = info.GetQuantizationDim() ? info.GetQuantizationDim().value() : 0;
  }
  result.zero_points.assign(result.scales.size(), info.GetQuantizationOffset());
  return result;
}

TensorShape armnn_shape(const marquet::Shape& shape) {
  if (shape.empty()) return TensorShape(Dimensionality::Scalar);
  if (shape.size() > MaxNumOfTensorDimensions || *std::max_element(shape.begin(), shape.end()) > UINT_MAX) {
    throw marquet::Unsupported(formatted("a TensorShape can't hold {}", shape));
  }
  TensorShape result(shape.size(), false);
  for (unsigned int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= 0) result.SetDimensionSize(axis, shape[axis]);
  }
  return result;
}

TensorInfo armnn_info(const marquet::TensorInfo& info) {
  for (const TypeRow& row : kTypes) {
    if (row.dtype != info.dtype) continue;
    TensorInfo result(armnn_shape(info.shape), row.type);
    const marquet::Quantization& quantization = info.quantization;
    if (quantization.scales.empty()) return result;
    result.SetQuantizationScales(quantization.scales);
    result.SetQuantizationOffset(quantization.zero_points.at(0));
    if (quantization.scales.size() > 1)
      result.SetQuantizationDim(static_cast<unsigned int>(quantization.axis));
    return result;
  }
  throw marquet::Unsupported(quote(info.name) + " is " + dtype_name(info.dtype) +
                             ", for which there is no DataType");
}

PermutationVector inverse(const PermutationVector& axes) {
  std::vector<unsigned int> places(axes.GetSize());
  for (unsigned int place = 0; place < places.size(); ++place) places[axes[place]] = place;
  return {places.data(), axes.GetSize()};
}

void cast(const marquet::TensorView& source, const marquet::TensorView& result) {
  marquet::Builder builder;
  const marquet::Symbol from = builder.input("from", source.dtype(), source.shape());
  builder.output("to", builder.op("Cast", {from}, {{"to", static_cast<int64_t>(result.dtype())}}));
  marquet::Model::build(builder, {.threads = 1}).run_into({{"from", source}}, {{"to", result}});
}

std::string text_of(const TensorInfo& info) {
  return formatted("{} {}", GetDataTypeName(info.GetDataType()), shape_of(info.GetShape()));
}

std::string quote(const std::string& name) {
  std::string text = "\"";
  for (const char letter : name) {
    if (letter == '"' || letter == '\\') text += '\\';
    text += static_cast<unsigned char>(letter) < ' ' ? '?' : letter;
  }
  return text + '"';
}

}  // namespace detail
}  // namespace armnn
