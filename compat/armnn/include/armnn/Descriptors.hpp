// The layers' parameters.
#pragma once

#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "armnn/Tensor.hpp"
#include "armnn/Types.hpp"

namespace armnn {

// TanH is A * tanh(B * x), Linear is A * x + B, BoundedReLu clips to [B, A]. A is LeakyReLu's and Elu's
// alpha.
struct ActivationDescriptor {
  ActivationDescriptor(ActivationFunction function = ActivationFunction::Sigmoid, float a = 0, float b = 0)
      : m_Function(function), m_A(a), m_B(b) {}
  ActivationFunction m_Function;
  float m_A;
  float m_B;
};

template <class Operation>
struct OperationDescriptor {
  OperationDescriptor(Operation operation = {}) : m_Operation(operation) {}
  Operation m_Operation;
};
using ElementwiseUnaryDescriptor = OperationDescriptor<UnaryOperation>;
using ElementwiseBinaryDescriptor = OperationDescriptor<BinaryOperation>;
using ComparisonDescriptor = OperationDescriptor<ComparisonOperation>;

// What convolutions and pools share.
struct WindowDescriptor {
  explicit WindowDescriptor(uint32_t stride) : m_StrideX(stride), m_StrideY(stride) {}
  uint32_t m_PadLeft = 0;
  uint32_t m_PadRight = 0;
  uint32_t m_PadTop = 0;
  uint32_t m_PadBottom = 0;
  uint32_t m_StrideX;
  uint32_t m_StrideY;
  DataLayout m_DataLayout = DataLayout::NCHW;
};

struct Convolution2dDescriptor : WindowDescriptor {
  Convolution2dDescriptor() : WindowDescriptor(1) {}
  uint32_t GetNumInputs() const { return m_BiasEnabled ? 3 : 2; }
  uint32_t m_DilationX = 1;
  uint32_t m_DilationY = 1;
  bool m_BiasEnabled = false;
};

struct DepthwiseConvolution2dDescriptor : Convolution2dDescriptor {};

// With both strides 0, the pool is global.
struct Pooling2dDescriptor : WindowDescriptor {
  Pooling2dDescriptor() : WindowDescriptor(0) {}
  PoolingAlgorithm m_PoolType = PoolingAlgorithm::Max;
  uint32_t m_PoolWidth = 0;
  uint32_t m_PoolHeight = 0;
  OutputShapeRounding m_OutputShapeRounding = OutputShapeRounding::Floor;
  PaddingMethod m_PaddingMethod = PaddingMethod::Exclude;
};

// The weights are inputs x outputs, or outputs x inputs when transposed.
struct FullyConnectedDescriptor {
  uint32_t GetNumInputs() const { return m_BiasEnabled ? 3 : 2; }
  bool m_BiasEnabled = false;
  bool m_TransposeWeightMatrix = false;
  bool m_ConstantWeights = true;
};

struct BatchNormalizationDescriptor {
  float m_Eps = 0.0001F;
  DataLayout m_DataLayout = DataLayout::NCHW;
};

struct SoftmaxDescriptor {
  float m_Beta = 1;
  int m_Axis = -1;
};
using LogSoftmaxDescriptor = SoftmaxDescriptor;

struct ReshapeDescriptor {
  ReshapeDescriptor() = default;
  ReshapeDescriptor(const TensorShape& shape) : m_TargetShape(shape) {}
  TensorShape m_TargetShape;
};

// For each axis of the output, the input's axis that it is.
struct TransposeDescriptor {
  TransposeDescriptor() : m_DimMappings(nullptr, 0) {}
  TransposeDescriptor(PermutationVector sources) : m_DimMappings(std::move(sources)) {}
  PermutationVector m_DimMappings;
};

// For each axis of the input, the output's axis that it becomes.
struct PermuteDescriptor {
  PermuteDescriptor() : m_DimMappings(nullptr, 0) {}
  PermuteDescriptor(PermutationVector destinations) : m_DimMappings(std::move(destinations)) {}
  PermutationVector m_DimMappings;
};

// The value for a quantised tensor is the stored integer, not the real number.
struct PadDescriptor {
  PadDescriptor() = default;
  PadDescriptor(const std::vector<std::pair<unsigned int, unsigned int>>& pads, float value = 0,
                PaddingMode mode = PaddingMode::Constant)
      : m_PadList(pads), m_PadValue(value), m_PaddingMode(mode) {}
  std::vector<std::pair<unsigned int, unsigned int>> m_PadList;
  float m_PadValue = 0;
  PaddingMode m_PaddingMode = PaddingMode::Constant;
};

struct ResizeDescriptor {
  uint32_t m_TargetWidth = 0;
  uint32_t m_TargetHeight = 0;
  ResizeMethod m_Method = ResizeMethod::NearestNeighbor;
  DataLayout m_DataLayout = DataLayout::NCHW;
  bool m_AlignCorners = false;
  bool m_HalfPixelCenters = false;
};

struct ResizeBilinearDescriptor : ResizeDescriptor {};

// In both, no axes means all.
struct ReduceDescriptor {
  bool m_KeepDims = false;
  std::vector<uint32_t> m_vAxis;
  ReduceOperation m_ReduceOperation = ReduceOperation::Sum;
};
struct MeanDescriptor {
  MeanDescriptor() = default;
  MeanDescriptor(const std::vector<unsigned int>& axes, bool keep) : m_Axis(axes), m_KeepDims(keep) {}
  std::vector<unsigned int> m_Axis;
  bool m_KeepDims = false;
};

// Where each input of a concat starts in the output.
class MARQUET_ARMNN_API OriginsDescriptor {
 public:
  OriginsDescriptor() = default;
  OriginsDescriptor(uint32_t views, uint32_t rank = 4)
      : rank_(rank), origins_(views, std::vector<uint32_t>(rank)) {}

  Status SetViewOriginCoord(uint32_t view, uint32_t axis, uint32_t value);
  const uint32_t* GetViewOrigin(uint32_t view) const;
  uint32_t GetNumViews() const { return static_cast<uint32_t>(origins_.size()); }
  uint32_t GetNumDimensions() const { return rank_; }
  void SetConcatAxis(unsigned int axis) { axis_ = axis; }
  unsigned int GetConcatAxis() const { return axis_; }

 private:
  unsigned int axis_ = 1;
  uint32_t rank_ = 0;
  std::vector<std::vector<uint32_t>> origins_;
};

// A splitter's windows, which may overlap or leave gaps.
class ViewsDescriptor {
 public:
  ViewsDescriptor() = default;
  ViewsDescriptor(uint32_t views, uint32_t rank = 4) : origins_(views, rank), sizes_(views, rank) {}

  Status SetViewOriginCoord(uint32_t view, uint32_t axis, uint32_t value) {
    return origins_.SetViewOriginCoord(view, axis, value);
  }
  Status SetViewSize(uint32_t view, uint32_t axis, uint32_t value) {
    return sizes_.SetViewOriginCoord(view, axis, value);
  }
  const uint32_t* GetViewOrigin(uint32_t view) const { return origins_.GetViewOrigin(view); }
  const uint32_t* GetViewSizes(uint32_t view) const { return sizes_.GetViewOrigin(view); }
  uint32_t GetNumViews() const { return origins_.GetNumViews(); }
  uint32_t GetNumDimensions() const { return origins_.GetNumDimensions(); }
  const OriginsDescriptor& GetOrigins() const { return origins_; }
  // The axis repeats what the windows say.
  void SetAxis(int32_t axis) { axis_ = axis; }
  bool HasAxis() const { return axis_.has_value(); }
  int32_t GetAxis() const { return axis_ ? axis_.value() : 0; }

 private:
  OriginsDescriptor origins_;
  OriginsDescriptor sizes_;
  Optional<int32_t> axis_;
};

using ConcatDescriptor = OriginsDescriptor;
using MergerDescriptor = OriginsDescriptor;
using SplitterDescriptor = ViewsDescriptor;

template <class ShapeIterator>
OriginsDescriptor CreateDescriptorForConcatenation(ShapeIterator first, ShapeIterator last,
                                                   unsigned int axis) {
  const std::vector<TensorShape> shapes(first, last);
  if (shapes.empty()) throw InvalidArgumentException("a concatenation needs inputs");
  OriginsDescriptor origins(static_cast<uint32_t>(shapes.size()), shapes[0].GetNumDimensions());
  origins.SetConcatAxis(axis);
  uint32_t view = 0;
  uint32_t start = 0;
  for (const TensorShape& shape : shapes) {
    origins.SetViewOriginCoord(view++, axis, start);
    start += shape[axis];
  }
  return origins;
}

}  // namespace armnn
