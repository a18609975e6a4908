// The parameters of elementwise layers, normalisations and reductions.
#pragma once

#include "armnn/descriptors/Base.hpp"

namespace armnn {

// TanH is A * tanh(B * x), Linear is A * x + B, BoundedReLu clips to [B, A]. A is LeakyReLu's and Elu's
// alpha.
struct ActivationDescriptor : BaseDescriptor {
  ActivationDescriptor(ActivationFunction function = ActivationFunction::Sigmoid, float a = 0, float b = 0)
      : m_Function(function), m_A(a), m_B(b) {}
  ActivationFunction m_Function;
  float m_A;
  float m_B;
  MARQUET_ARMNN_MEMBERS(m_Function, m_A, m_B)
};

template <class Operation>
struct OperationDescriptor : BaseDescriptor {
  OperationDescriptor(Operation operation = {}) : m_Operation(operation) {}
  Operation m_Operation;
  MARQUET_ARMNN_MEMBERS(m_Operation)
};
using ElementwiseUnaryDescriptor = OperationDescriptor<UnaryOperation>;
using ElementwiseBinaryDescriptor = OperationDescriptor<BinaryOperation>;
using ComparisonDescriptor = OperationDescriptor<ComparisonOperation>;
using LogicalBinaryDescriptor = OperationDescriptor<LogicalBinaryOperation>;

struct BatchNormalizationDescriptor : BaseDescriptor {
  float m_Eps = 0.0001F;
  DataLayout m_DataLayout = DataLayout::NCHW;
  MARQUET_ARMNN_MEMBERS(m_Eps, m_DataLayout)
};

struct InstanceNormalizationDescriptor : BaseDescriptor {
  float m_Gamma = 1;
  float m_Beta = 0;
  float m_Eps = 1e-12F;
  DataLayout m_DataLayout = DataLayout::NCHW;
  MARQUET_ARMNN_MEMBERS(m_Gamma, m_Beta, m_Eps, m_DataLayout)
};

struct L2NormalizationDescriptor : BaseDescriptor {
  DataLayout m_DataLayout = DataLayout::NCHW;
  float m_Eps = 1e-12F;
  MARQUET_ARMNN_MEMBERS(m_DataLayout, m_Eps)
};

// Divides by (K + Alpha * the sum of the squares in a window) ^ Beta.
struct NormalizationDescriptor : BaseDescriptor {
  NormalizationAlgorithmChannel m_NormChannelType = NormalizationAlgorithmChannel::Across;
  NormalizationAlgorithmMethod m_NormMethodType = NormalizationAlgorithmMethod::LocalBrightness;
  uint32_t m_NormSize = 0;
  float m_Alpha = 0;
  float m_Beta = 0;
  float m_K = 0;
  DataLayout m_DataLayout = DataLayout::NCHW;
  MARQUET_ARMNN_MEMBERS(m_NormChannelType, m_NormMethodType, m_NormSize, m_Alpha, m_Beta, m_K, m_DataLayout)
};

struct SoftmaxDescriptor : BaseDescriptor {
  float m_Beta = 1;
  int m_Axis = -1;
  MARQUET_ARMNN_MEMBERS(m_Beta, m_Axis)
};
using LogSoftmaxDescriptor = SoftmaxDescriptor;

// In both, no axes means all.
struct ReduceDescriptor : BaseDescriptor {
  bool m_KeepDims = false;
  std::vector<uint32_t> m_vAxis;
  ReduceOperation m_ReduceOperation = ReduceOperation::Sum;
  MARQUET_ARMNN_MEMBERS(m_KeepDims, m_vAxis, m_ReduceOperation)
};

struct MeanDescriptor : BaseDescriptor {
  MeanDescriptor() = default;
  MeanDescriptor(const std::vector<unsigned int>& axes, bool keep) : m_Axis(axes), m_KeepDims(keep) {}
  std::vector<unsigned int> m_Axis;
  bool m_KeepDims = false;
  MARQUET_ARMNN_MEMBERS(m_Axis, m_KeepDims)
};

struct ArgMinMaxDescriptor : BaseDescriptor {
  ArgMinMaxFunction m_Function = ArgMinMaxFunction::Min;
  int m_Axis = -1;
  DataType m_Output_Type = DataType::Signed32;
  MARQUET_ARMNN_MEMBERS(m_Function, m_Axis, m_Output_Type)
};

}  // namespace armnn
