#pragma once

#include <array>
#include <initializer_list>
#include <utility>
#include <vector>

#include "armnn/Optional.hpp"
#include "armnn/Types.hpp"

namespace armnn {

class MARQUET_ARMNN_API TensorShape {
 public:
  TensorShape() = default;
  explicit TensorShape(Dimensionality dimensionality);
  explicit TensorShape(unsigned int rank, bool specified = true);
  TensorShape(unsigned int rank, const unsigned int* sizes);
  TensorShape(unsigned int rank, const unsigned int* sizes, const bool* specified);
  TensorShape(std::initializer_list<unsigned int> sizes);
  TensorShape(std::initializer_list<unsigned int> sizes, std::initializer_list<bool> specified);

  unsigned int operator[](unsigned int axis) const { return sizes_[checked(axis)]; }
  unsigned int& operator[](unsigned int axis) { return sizes_[checked(axis)]; }
  bool operator==(const TensorShape& other) const;
  bool operator!=(const TensorShape& other) const { return !(*this == other); }

  // A scalar has one axis of size 1.
  unsigned int GetNumDimensions() const { return rank_; }
  unsigned int GetNumElements() const;
  Dimensionality GetDimensionality() const { return dimensionality_; }
  bool GetDimensionSpecificity(unsigned int axis) const { return !open_[checked(axis)]; }
  bool AreAllDimensionsSpecified() const;
  bool IsAtLeastOneDimensionSpecified() const;
  void SetNumDimensions(unsigned int rank, bool specified = false) { *this = TensorShape(rank, specified); }
  void SetDimensionSize(unsigned int axis, unsigned int size);

 private:
  unsigned int checked(unsigned int axis) const;

  Dimensionality dimensionality_ = Dimensionality::Specified;
  unsigned int rank_ = 0;
  std::array<unsigned int, MaxNumOfTensorDimensions> sizes_{};
  std::array<bool, MaxNumOfTensorDimensions> open_{};
};

class MARQUET_ARMNN_API TensorInfo {
 public:
  TensorInfo() = default;
  TensorInfo(const TensorShape& shape, DataType type, float scale = 1, int32_t offset = 0,
             bool constant = false)
      : shape_(shape), type_(type), scales_{scale}, offset_(offset), constant_(constant) {}
  TensorInfo(const TensorShape& shape, DataType type, const std::vector<float>& scales, unsigned int axis,
             bool constant = false)
      : shape_(shape), type_(type), scales_(scales), axis_(axis), constant_(constant) {}
  TensorInfo(unsigned int rank, const unsigned int* sizes, DataType type, float scale = 1, int32_t offset = 0,
             bool constant = false)
      : TensorInfo(TensorShape(rank, sizes), type, scale, offset, constant) {}
  TensorInfo(unsigned int rank, const unsigned int* sizes, DataType type, const std::vector<float>& scales,
             unsigned int axis, bool constant = false)
      : TensorInfo(TensorShape(rank, sizes), type, scales, axis, constant) {}

  bool operator==(const TensorInfo& other) const;
  bool operator!=(const TensorInfo& other) const { return !(*this == other); }
  // The same type and quantisation.
  bool IsTypeSpaceMatch(const TensorInfo& other) const;

  const TensorShape& GetShape() const { return shape_; }
  TensorShape& GetShape() { return shape_; }
  void SetShape(const TensorShape& shape) { shape_ = shape; }
  unsigned int GetNumDimensions() const { return shape_.GetNumDimensions(); }
  unsigned int GetNumElements() const { return shape_.GetNumElements(); }
  unsigned int GetNumBytes() const;
  DataType GetDataType() const { return type_; }
  void SetDataType(DataType type) { type_ = type; }
  bool IsConstant() const { return constant_; }
  void SetConstant(bool constant = true) { constant_ = constant; }

  bool IsQuantized() const;
  bool HasMultipleQuantizationScales() const { return scales_.size() > 1; }
  bool HasPerAxisQuantization() const { return HasMultipleQuantizationScales() || axis_.has_value(); }
  float GetQuantizationScale() const { return scales_.empty() ? 1 : scales_[0]; }
  void SetQuantizationScale(float scale) { scales_ = {scale}; }
  std::vector<float> GetQuantizationScales() const { return scales_; }
  void SetQuantizationScales(const std::vector<float>& scales) { scales_ = scales; }
  int32_t GetQuantizationOffset() const { return offset_; }
  void SetQuantizationOffset(int32_t offset) { offset_ = offset; }
  Optional<unsigned int> GetQuantizationDim() const { return axis_; }
  void SetQuantizationDim(const Optional<unsigned int>& axis) { axis_ = axis; }

 private:
  TensorShape shape_;
  DataType type_ = DataType::Float32;
  std::vector<float> scales_;
  int32_t offset_ = 0;
  Optional<unsigned int> axis_;
  bool constant_ = false;
};

// A description and an address. The memory stays the application's.
template <class Address>
class BaseTensor {
 public:
  BaseTensor() = default;
  BaseTensor(TensorInfo info, Address memory) : info_(std::move(info)), memory_(memory) {}

  const TensorInfo& GetInfo() const { return info_; }
  TensorInfo& GetInfo() { return info_; }
  const TensorShape& GetShape() const { return info_.GetShape(); }
  TensorShape& GetShape() { return info_.GetShape(); }
  DataType GetDataType() const { return info_.GetDataType(); }
  unsigned int GetNumDimensions() const { return info_.GetNumDimensions(); }
  unsigned int GetNumElements() const { return info_.GetNumElements(); }
  unsigned int GetNumBytes() const { return info_.GetNumBytes(); }
  Address GetMemoryArea() const { return memory_; }

 private:
  TensorInfo info_;
  Address memory_ = nullptr;
};

class Tensor : public BaseTensor<void*> {
 public:
  using BaseTensor::BaseTensor;
};

// Its info need not be marked constant, since 20.08 has no such mark.
class ConstTensor : public BaseTensor<const void*> {
 public:
  using BaseTensor::BaseTensor;
  ConstTensor() { GetInfo().SetConstant(); }
  ConstTensor(const Tensor& tensor) : BaseTensor(tensor.GetInfo(), tensor.GetMemoryArea()) {}
  template <class Container, class Element = typename Container::value_type>
  ConstTensor(const TensorInfo& info, const Container& elements) : BaseTensor(info, elements.data()) {
    const size_t bytes = elements.size() * sizeof(Element);
    if (bytes == GetNumBytes()) return;
    throw InvalidArgumentException("ConstTensor: the container has " + std::to_string(bytes) +
                                   " bytes, but the TensorInfo has " + std::to_string(GetNumBytes()));
  }
};

using BindingPointInfo = std::pair<LayerBindingId, TensorInfo>;
using InputTensors = std::vector<std::pair<LayerBindingId, ConstTensor>>;
using OutputTensors = std::vector<std::pair<LayerBindingId, Tensor>>;

}  // namespace armnn
