// The parameters of layers that move or pick elements.
#pragma once

#include "armnn/descriptors/Base.hpp"

namespace armnn {

struct ReshapeDescriptor : BaseDescriptor {
  ReshapeDescriptor() = default;
  ReshapeDescriptor(const TensorShape& shape) : m_TargetShape(shape) {}
  TensorShape m_TargetShape;
  MARQUET_ARMNN_MEMBERS(m_TargetShape)
};

struct BroadcastToDescriptor : BaseDescriptor {
  BroadcastToDescriptor() = default;
  explicit BroadcastToDescriptor(const TensorShape& shape) : m_BroadcastToShape(shape) {}
  TensorShape m_BroadcastToShape;
  MARQUET_ARMNN_MEMBERS(m_BroadcastToShape)
};

// For each axis of the output, the input's axis that it is.
struct TransposeDescriptor : BaseDescriptor {
  TransposeDescriptor() : m_DimMappings(nullptr, 0) {}
  TransposeDescriptor(PermutationVector sources) : m_DimMappings(std::move(sources)) {}
  PermutationVector m_DimMappings;
  MARQUET_ARMNN_MEMBERS(m_DimMappings)
};

// For each axis of the input, the output's axis that it becomes.
struct PermuteDescriptor : BaseDescriptor {
  PermuteDescriptor() : m_DimMappings(nullptr, 0) {}
  PermuteDescriptor(PermutationVector destinations) : m_DimMappings(std::move(destinations)) {}
  PermutationVector m_DimMappings;
  MARQUET_ARMNN_MEMBERS(m_DimMappings)
};

// The value for a quantised tensor is the stored integer, not the real number.
struct PadDescriptor : BaseDescriptor {
  PadDescriptor() = default;
  PadDescriptor(const std::vector<std::pair<unsigned int, unsigned int>>& pads, float value = 0,
                PaddingMode mode = PaddingMode::Constant)
      : m_PadList(pads), m_PadValue(value), m_PaddingMode(mode) {}
  std::vector<std::pair<unsigned int, unsigned int>> m_PadList;
  float m_PadValue = 0;
  PaddingMode m_PaddingMode = PaddingMode::Constant;
  MARQUET_ARMNN_MEMBERS(m_PadList, m_PadValue, m_PaddingMode)
};

struct ResizeDescriptor : BaseDescriptor {
  uint32_t m_TargetHeight = 0;
  uint32_t m_TargetWidth = 0;
  ResizeMethod m_Method = ResizeMethod::NearestNeighbor;
  DataLayout m_DataLayout = DataLayout::NCHW;
  bool m_AlignCorners = false;
  bool m_HalfPixelCenters = false;
  MARQUET_ARMNN_MEMBERS(m_TargetHeight, m_TargetWidth, m_Method, m_DataLayout, m_AlignCorners,
                        m_HalfPixelCenters)
};
struct ResizeBilinearDescriptor : ResizeDescriptor {};

struct SliceDescriptor : BaseDescriptor {
  SliceDescriptor() = default;
  SliceDescriptor(const std::vector<unsigned int>& begin, const std::vector<unsigned int>& size)
      : m_Begin(begin), m_Size(size) {}
  std::vector<unsigned int> m_Begin;
  std::vector<unsigned int> m_Size;
  MARQUET_ARMNN_MEMBERS(m_Begin, m_Size)
};

struct StridedSliceDescriptor : BaseDescriptor {
  StridedSliceDescriptor() = default;
  StridedSliceDescriptor(const std::vector<int>& begin, const std::vector<int>& end,
                         const std::vector<int>& stride)
      : m_Begin(begin), m_End(end), m_Stride(stride) {}
  std::vector<int> m_Begin;
  std::vector<int> m_End;
  std::vector<int> m_Stride;
  int32_t m_BeginMask = 0;
  int32_t m_EndMask = 0;
  int32_t m_ShrinkAxisMask = 0;
  int32_t m_EllipsisMask = 0;
  int32_t m_NewAxisMask = 0;
  DataLayout m_DataLayout = DataLayout::NCHW;
  MARQUET_ARMNN_MEMBERS(m_Begin, m_End, m_Stride, m_BeginMask, m_EndMask, m_ShrinkAxisMask, m_EllipsisMask,
                        m_NewAxisMask, m_DataLayout)
};

struct StackDescriptor : BaseDescriptor {
  StackDescriptor() = default;
  StackDescriptor(uint32_t axis, uint32_t inputs, const TensorShape& shape)
      : m_Axis(axis), m_NumInputs(inputs), m_InputShape(shape) {}
  uint32_t m_Axis = 0;
  uint32_t m_NumInputs = 0;
  TensorShape m_InputShape;
  MARQUET_ARMNN_MEMBERS(m_Axis, m_NumInputs, m_InputShape)
};

struct TileDescriptor : BaseDescriptor {
  TileDescriptor() = default;
  explicit TileDescriptor(std::vector<uint32_t> multiples) : m_Multiples(std::move(multiples)) {}
  std::vector<uint32_t> m_Multiples;
  MARQUET_ARMNN_MEMBERS(m_Multiples)
};

struct ChannelShuffleDescriptor : BaseDescriptor {
  ChannelShuffleDescriptor() = default;
  ChannelShuffleDescriptor(uint32_t groups, uint32_t axis) : m_Axis(axis), m_NumGroups(groups) {}
  uint32_t m_Axis = 0;
  uint32_t m_NumGroups = 0;
  MARQUET_ARMNN_MEMBERS(m_Axis, m_NumGroups)
};

struct SpaceToDepthDescriptor : BaseDescriptor {
  SpaceToDepthDescriptor() = default;
  SpaceToDepthDescriptor(unsigned int block, DataLayout layout) : m_BlockSize(block), m_DataLayout(layout) {}
  unsigned int m_BlockSize = 1;
  DataLayout m_DataLayout = DataLayout::NHWC;
  MARQUET_ARMNN_MEMBERS(m_BlockSize, m_DataLayout)
};
using DepthToSpaceDescriptor = SpaceToDepthDescriptor;

struct SpaceToBatchNdDescriptor : BaseDescriptor {
  SpaceToBatchNdDescriptor() = default;
  SpaceToBatchNdDescriptor(const std::vector<unsigned int>& blocks,
                           const std::vector<std::pair<unsigned int, unsigned int>>& pads)
      : m_BlockShape(blocks), m_PadList(pads) {}
  std::vector<unsigned int> m_BlockShape{1, 1};
  std::vector<std::pair<unsigned int, unsigned int>> m_PadList{{0, 0}, {0, 0}};
  DataLayout m_DataLayout = DataLayout::NCHW;
  MARQUET_ARMNN_MEMBERS(m_BlockShape, m_PadList, m_DataLayout)
};

struct BatchToSpaceNdDescriptor : BaseDescriptor {
  BatchToSpaceNdDescriptor() = default;
  BatchToSpaceNdDescriptor(const std::vector<unsigned int>& blocks,
                           const std::vector<std::pair<unsigned int, unsigned int>>& crops)
      : m_BlockShape(blocks), m_Crops(crops) {}
  std::vector<unsigned int> m_BlockShape{1, 1};
  std::vector<std::pair<unsigned int, unsigned int>> m_Crops{{0, 0}, {0, 0}};
  DataLayout m_DataLayout = DataLayout::NCHW;
  MARQUET_ARMNN_MEMBERS(m_BlockShape, m_Crops, m_DataLayout)
};

struct GatherDescriptor : BaseDescriptor {
  GatherDescriptor(int32_t axis = 0) : m_Axis(axis) {}
  int32_t m_Axis;
  MARQUET_ARMNN_MEMBERS(m_Axis)
};

// Without m_InputEnabled, the first input is the shape of a tensor of zeros.
struct ScatterNdDescriptor : BaseDescriptor {
  ScatterNdDescriptor(ScatterNdFunction function = ScatterNdFunction::Update, bool has_input = true)
      : m_Function(function), m_InputEnabled(has_input) {}
  ScatterNdDescriptor(ScatterNdFunction function, bool has_input, int32_t axis)
      : m_Function(function), m_InputEnabled(has_input), m_Axis(axis), m_AxisEnabled(true) {}
  ScatterNdFunction m_Function;
  bool m_InputEnabled;
  int32_t m_Axis = 0;
  bool m_AxisEnabled = false;
  MARQUET_ARMNN_MEMBERS(m_Function, m_InputEnabled, m_Axis, m_AxisEnabled)
};

struct FillDescriptor : BaseDescriptor {
  FillDescriptor(float value = 0) : m_Value(value) {}
  float m_Value;
  MARQUET_ARMNN_MEMBERS(m_Value)
};

}  // namespace armnn
