// The parameters of convolutions, matrix products, pools, LSTMs and detection.
#pragma once

#include "armnn/descriptors/Base.hpp"

namespace armnn {

struct Convolution2dDescriptor : BaseDescriptor {
  uint32_t GetNumInputs() const { return m_BiasEnabled ? 3 : 2; }
  uint32_t m_PadLeft = 0;
  uint32_t m_PadRight = 0;
  uint32_t m_PadTop = 0;
  uint32_t m_PadBottom = 0;
  uint32_t m_StrideX = 1;
  uint32_t m_StrideY = 1;
  uint32_t m_DilationX = 1;
  uint32_t m_DilationY = 1;
  bool m_BiasEnabled = false;
  DataLayout m_DataLayout = DataLayout::NCHW;
  MARQUET_ARMNN_MEMBERS(m_PadLeft, m_PadRight, m_PadTop, m_PadBottom, m_StrideX, m_StrideY, m_DilationX,
                        m_DilationY, m_BiasEnabled, m_DataLayout)
};

struct DepthwiseConvolution2dDescriptor : Convolution2dDescriptor {};

struct Convolution3dDescriptor : BaseDescriptor {
  uint32_t GetNumInputs() const { return m_BiasEnabled ? 3 : 2; }
  uint32_t m_PadLeft = 0;
  uint32_t m_PadRight = 0;
  uint32_t m_PadTop = 0;
  uint32_t m_PadBottom = 0;
  uint32_t m_PadFront = 0;
  uint32_t m_PadBack = 0;
  uint32_t m_StrideX = 1;
  uint32_t m_StrideY = 1;
  uint32_t m_StrideZ = 1;
  uint32_t m_DilationX = 1;
  uint32_t m_DilationY = 1;
  uint32_t m_DilationZ = 1;
  bool m_BiasEnabled = false;
  DataLayout m_DataLayout = DataLayout::NDHWC;
  MARQUET_ARMNN_MEMBERS(m_PadLeft, m_PadRight, m_PadTop, m_PadBottom, m_PadFront, m_PadBack, m_StrideX,
                        m_StrideY, m_StrideZ, m_DilationX, m_DilationY, m_DilationZ, m_BiasEnabled,
                        m_DataLayout)
};

struct TransposeConvolution2dDescriptor : BaseDescriptor {
  uint32_t m_PadLeft = 0;
  uint32_t m_PadRight = 0;
  uint32_t m_PadTop = 0;
  uint32_t m_PadBottom = 0;
  uint32_t m_StrideX = 0;
  uint32_t m_StrideY = 0;
  bool m_BiasEnabled = false;
  DataLayout m_DataLayout = DataLayout::NCHW;
  bool m_OutputShapeEnabled = false;
  std::vector<unsigned int> m_OutputShape;
  MARQUET_ARMNN_MEMBERS(m_PadLeft, m_PadRight, m_PadTop, m_PadBottom, m_StrideX, m_StrideY, m_BiasEnabled,
                        m_DataLayout, m_OutputShapeEnabled, m_OutputShape)
};

// The weights are inputs x outputs, or outputs x inputs when transposed.
struct FullyConnectedDescriptor : BaseDescriptor {
  uint32_t GetNumInputs() const { return m_BiasEnabled ? 3 : 2; }
  uint32_t GetNumViews() const { return GetNumInputs(); }
  bool m_BiasEnabled = false;
  bool m_TransposeWeightMatrix = false;
  bool m_ConstantWeights = true;
  MARQUET_ARMNN_MEMBERS(m_BiasEnabled, m_TransposeWeightMatrix, m_ConstantWeights)
};

// The adjoint is the transpose of a square matrix's cofactors. With the channels last, the matrices lie in
// the two axes before those.
struct BatchMatMulDescriptor : BaseDescriptor {
  BatchMatMulDescriptor(bool transpose_x = false, bool transpose_y = false, bool adjoint_x = false,
                        bool adjoint_y = false, DataLayout layout_x = DataLayout::NCHW,
                        DataLayout layout_y = DataLayout::NCHW)
      : m_TransposeX(transpose_x),
        m_TransposeY(transpose_y),
        m_AdjointX(adjoint_x),
        m_AdjointY(adjoint_y),
        m_DataLayoutX(layout_x),
        m_DataLayoutY(layout_y) {}
  bool m_TransposeX;
  bool m_TransposeY;
  bool m_AdjointX;
  bool m_AdjointY;
  DataLayout m_DataLayoutX;
  DataLayout m_DataLayoutY;
  MARQUET_ARMNN_MEMBERS(m_TransposeX, m_TransposeY, m_AdjointX, m_AdjointY, m_DataLayoutX, m_DataLayoutY)
};

// With all strides 0, a pool is global.
struct Pooling2dDescriptor : BaseDescriptor {
  PoolingAlgorithm m_PoolType = PoolingAlgorithm::Max;
  uint32_t m_PadLeft = 0;
  uint32_t m_PadRight = 0;
  uint32_t m_PadTop = 0;
  uint32_t m_PadBottom = 0;
  uint32_t m_PoolWidth = 0;
  uint32_t m_PoolHeight = 0;
  uint32_t m_StrideX = 0;
  uint32_t m_StrideY = 0;
  OutputShapeRounding m_OutputShapeRounding = OutputShapeRounding::Floor;
  PaddingMethod m_PaddingMethod = PaddingMethod::Exclude;
  DataLayout m_DataLayout = DataLayout::NCHW;
  MARQUET_ARMNN_MEMBERS(m_PoolType, m_PadLeft, m_PadRight, m_PadTop, m_PadBottom, m_PoolWidth, m_PoolHeight,
                        m_StrideX, m_StrideY, m_OutputShapeRounding, m_PaddingMethod, m_DataLayout)
};

struct Pooling3dDescriptor : BaseDescriptor {
  PoolingAlgorithm m_PoolType = PoolingAlgorithm::Max;
  uint32_t m_PadLeft = 0;
  uint32_t m_PadRight = 0;
  uint32_t m_PadTop = 0;
  uint32_t m_PadBottom = 0;
  uint32_t m_PadFront = 0;
  uint32_t m_PadBack = 0;
  uint32_t m_PoolWidth = 0;
  uint32_t m_PoolHeight = 0;
  uint32_t m_PoolDepth = 0;
  uint32_t m_StrideX = 0;
  uint32_t m_StrideY = 0;
  uint32_t m_StrideZ = 0;
  OutputShapeRounding m_OutputShapeRounding = OutputShapeRounding::Floor;
  PaddingMethod m_PaddingMethod = PaddingMethod::Exclude;
  DataLayout m_DataLayout = DataLayout::NCDHW;
  MARQUET_ARMNN_MEMBERS(m_PoolType, m_PadLeft, m_PadRight, m_PadTop, m_PadBottom, m_PadFront, m_PadBack,
                        m_PoolWidth, m_PoolHeight, m_PoolDepth, m_StrideX, m_StrideY, m_StrideZ,
                        m_OutputShapeRounding, m_PaddingMethod, m_DataLayout)
};

// The activations are 0 for none, 1 for ReLU, 3 for ReLU6, 4 for tanh and 6 for the sigmoid.
struct LstmDescriptor : BaseDescriptor {
  uint32_t m_ActivationFunc = 1;
  float m_ClippingThresCell = 0;
  float m_ClippingThresProj = 0;
  bool m_CifgEnabled = true;
  bool m_PeepholeEnabled = false;
  bool m_ProjectionEnabled = false;
  bool m_LayerNormEnabled = false;
  bool m_TimeMajor = false;
  float m_InputIntermediateScale = 0;
  float m_ForgetIntermediateScale = 0;
  float m_CellIntermediateScale = 0;
  float m_OutputIntermediateScale = 0;
  int32_t m_HiddenStateZeroPoint = 0;
  float m_HiddenStateScale = 0;
  MARQUET_ARMNN_MEMBERS(m_ActivationFunc, m_ClippingThresCell, m_ClippingThresProj, m_CifgEnabled,
                        m_PeepholeEnabled, m_ProjectionEnabled, m_LayerNormEnabled, m_TimeMajor,
                        m_InputIntermediateScale, m_ForgetIntermediateScale, m_CellIntermediateScale,
                        m_OutputIntermediateScale, m_HiddenStateZeroPoint, m_HiddenStateScale)
};
using UnidirectionalSequenceLstmDescriptor = LstmDescriptor;

struct QLstmDescriptor : BaseDescriptor {
  bool m_CifgEnabled = true;
  bool m_PeepholeEnabled = false;
  bool m_ProjectionEnabled = false;
  bool m_LayerNormEnabled = false;
  float m_CellClip = 0;
  float m_ProjectionClip = 0;
  float m_InputIntermediateScale = 0;
  float m_ForgetIntermediateScale = 0;
  float m_CellIntermediateScale = 0;
  float m_OutputIntermediateScale = 0;
  int32_t m_HiddenStateZeroPoint = 0;
  float m_HiddenStateScale = 0;
  MARQUET_ARMNN_MEMBERS(m_CifgEnabled, m_PeepholeEnabled, m_ProjectionEnabled, m_LayerNormEnabled, m_CellClip,
                        m_ProjectionClip, m_InputIntermediateScale, m_ForgetIntermediateScale,
                        m_CellIntermediateScale, m_OutputIntermediateScale, m_HiddenStateZeroPoint,
                        m_HiddenStateScale)
};

struct DetectionPostProcessDescriptor : BaseDescriptor {
  uint32_t m_MaxDetections = 0;
  uint32_t m_MaxClassesPerDetection = 1;
  uint32_t m_DetectionsPerClass = 1;
  float m_NmsScoreThreshold = 0;
  float m_NmsIouThreshold = 0;
  uint32_t m_NumClasses = 0;
  bool m_UseRegularNms = false;
  float m_ScaleX = 0;
  float m_ScaleY = 0;
  float m_ScaleW = 0;
  float m_ScaleH = 0;
  MARQUET_ARMNN_MEMBERS(m_MaxDetections, m_MaxClassesPerDetection, m_DetectionsPerClass, m_NmsScoreThreshold,
                        m_NmsIouThreshold, m_NumClasses, m_UseRegularNms, m_ScaleX, m_ScaleY, m_ScaleW,
                        m_ScaleH)
};

}  // namespace armnn
