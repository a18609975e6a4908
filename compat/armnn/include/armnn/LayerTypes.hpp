// The kinds of layer, and the enumerations of their descriptors.
#pragma once

#include "armnn/Exceptions.hpp"

// clang-format off
#define LIST_OF_LAYER_TYPE \
  X(Activation) X(Addition) X(ArgMinMax) X(BatchNormalization) X(BatchToSpaceNd) X(Comparison) X(Concat) \
  X(Constant) X(ConvertFp16ToFp32) X(ConvertFp32ToFp16) X(Convolution2d) X(Debug) X(DepthToSpace) \
  X(DepthwiseConvolution2d) X(Dequantize) X(DetectionPostProcess) X(Division) X(ElementwiseUnary) \
  X(FakeQuantization) X(Fill) X(Floor) X(FullyConnected) X(Gather) X(Input) X(InstanceNormalization) \
  X(L2Normalization) X(LogicalBinary) X(LogSoftmax) X(Lstm) X(QLstm) X(Map) X(Maximum) X(Mean) \
  X(MemCopy) X(MemImport) X(Merge) X(Minimum) X(Multiplication) X(Normalization) X(Output) X(Pad) \
  X(Permute) X(Pooling2d) X(PreCompiled) X(Prelu) X(Quantize) X(QuantizedLstm) X(Reshape) X(Rank) \
  X(Resize) X(Reduce) X(Slice) X(Softmax) X(SpaceToBatchNd) X(SpaceToDepth) X(Splitter) X(Stack) \
  X(StandIn) X(StridedSlice) X(Subtraction) X(Switch) X(Transpose) X(TransposeConvolution2d) X(Unmap) \
  X(Cast) X(Shape) X(UnidirectionalSequenceLstm) X(ChannelShuffle) X(Convolution3d) X(Pooling3d) \
  X(GatherNd) X(BatchMatMul) X(ElementwiseBinary) X(ReverseV2) X(Tile) X(Fused) X(BroadcastTo) \
  X(ScatterNd)
// clang-format on

namespace armnn {

enum class LayerType {
#define X(name) name,
  LIST_OF_LAYER_TYPE
#undef X
      FirstLayer = Activation,
  LastLayer = ScatterNd
};

MARQUET_ARMNN_API const char* GetLayerTypeAsCString(LayerType type);

enum class ActivationFunction {
  Sigmoid,
  TanH,
  Linear,
  ReLu,
  BoundedReLu,
  SoftReLu,
  LeakyReLu,
  Abs,
  Sqrt,
  Square,
  Elu,
  HardSwish,
  Gelu
};
enum class UnaryOperation { Abs, Exp, Sqrt, Rsqrt, Neg, LogicalNot, Log, Sin, Ceil, Floor };
enum class BinaryOperation { Add, Div, Maximum, Minimum, Mul, Sub, SqDiff, Power, FloorDiv };
enum class ComparisonOperation { Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual };
enum class ReduceOperation { Sum, Max, Mean, Min, Prod };
enum class PoolingAlgorithm { Max, Average, L2 };
// IgnoreValue counts the padding in an average, as zeros.
enum class PaddingMethod { IgnoreValue, Exclude };
enum class PaddingMode { Constant, Reflect, Symmetric };
enum class OutputShapeRounding { Floor, Ceiling };
enum class ResizeMethod { Bilinear, NearestNeighbor };
enum class ArgMinMaxFunction { Min, Max };
enum class LogicalBinaryOperation { LogicalAnd, LogicalOr };
enum class NormalizationAlgorithmChannel { Across, Within };
enum class NormalizationAlgorithmMethod { LocalBrightness, LocalContrast };
enum class ScatterNdFunction { Update, Add, Sub, Max, Min, Mul };

}  // namespace armnn
