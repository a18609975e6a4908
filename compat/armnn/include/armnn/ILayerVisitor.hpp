// How 20.08 walks a network. IStrategy took its place, and also knows the later layers.
#pragma once

#include "armnn/Descriptors.hpp"
#include "armnn/LstmParams.hpp"
#include "armnn/Optional.hpp"

// Each kind, with what its function takes after the layer. The last is the layer's name.
#define MARQUET_ARMNN_VISITS(X)                                                                        \
  X(Abs, const char*)                                                                                  \
  X(Activation, const ActivationDescriptor&, const char*)                                              \
  X(Addition, const char*)                                                                             \
  X(ArgMinMax, const ArgMinMaxDescriptor&, const char*)                                                \
  X(BatchNormalization, const BatchNormalizationDescriptor&, const ConstTensor&, const ConstTensor&,   \
    const ConstTensor&, const ConstTensor&, const char*)                                               \
  X(BatchToSpaceNd, const BatchToSpaceNdDescriptor&, const char*)                                      \
  X(Comparison, const ComparisonDescriptor&, const char*)                                              \
  X(Constant, const ConstTensor&, const char*)                                                         \
  X(Convolution2d, const Convolution2dDescriptor&, const ConstTensor&, const Optional<ConstTensor>&,   \
    const char*)                                                                                       \
  X(DepthToSpace, const DepthToSpaceDescriptor&, const char*)                                          \
  X(DepthwiseConvolution2d, const DepthwiseConvolution2dDescriptor&, const ConstTensor&,               \
    const Optional<ConstTensor>&, const char*)                                                         \
  X(Dequantize, const char*)                                                                           \
  X(DetectionPostProcess, const DetectionPostProcessDescriptor&, const ConstTensor&, const char*)      \
  X(Division, const char*)                                                                             \
  X(ElementwiseUnary, const ElementwiseUnaryDescriptor&, const char*)                                  \
  X(Equal, const char*)                                                                                \
  X(Fill, const FillDescriptor&, const char*)                                                          \
  X(Floor, const char*)                                                                                \
  X(FullyConnected, const FullyConnectedDescriptor&, const ConstTensor&, const Optional<ConstTensor>&, \
    const char*)                                                                                       \
  X(Gather, const char*)                                                                               \
  X(Gather, const GatherDescriptor&, const char*)                                                      \
  X(Greater, const char*)                                                                              \
  X(Input, LayerBindingId, const char*)                                                                \
  X(InstanceNormalization, const InstanceNormalizationDescriptor&, const char*)                        \
  X(L2Normalization, const L2NormalizationDescriptor&, const char*)                                    \
  X(LogSoftmax, const LogSoftmaxDescriptor&, const char*)                                              \
  X(Lstm, const LstmDescriptor&, const LstmInputParams&, const char*)                                  \
  X(Maximum, const char*)                                                                              \
  X(Mean, const MeanDescriptor&, const char*)                                                          \
  X(Merge, const char*)                                                                                \
  X(Merger, const MergerDescriptor&, const char*)                                                      \
  X(Minimum, const char*)                                                                              \
  X(Multiplication, const char*)                                                                       \
  X(Normalization, const NormalizationDescriptor&, const char*)                                        \
  X(Output, LayerBindingId, const char*)                                                               \
  X(Pad, const PadDescriptor&, const char*)                                                            \
  X(Permute, const PermuteDescriptor&, const char*)                                                    \
  X(Pooling2d, const Pooling2dDescriptor&, const char*)                                                \
  X(Prelu, const char*)                                                                                \
  X(QLstm, const QLstmDescriptor&, const LstmInputParams&, const char*)                                \
  X(Quantize, const char*)                                                                             \
  X(QuantizedLstm, const QuantizedLstmInputParams&, const char*)                                       \
  X(Rank, const char*)                                                                                 \
  X(Reshape, const ReshapeDescriptor&, const char*)                                                    \
  X(Resize, const ResizeDescriptor&, const char*)                                                      \
  X(ResizeBilinear, const ResizeBilinearDescriptor&, const char*)                                      \
  X(Rsqrt, const char*)                                                                                \
  X(Slice, const SliceDescriptor&, const char*)                                                        \
  X(Softmax, const SoftmaxDescriptor&, const char*)                                                    \
  X(SpaceToBatchNd, const SpaceToBatchNdDescriptor&, const char*)                                      \
  X(SpaceToDepth, const SpaceToDepthDescriptor&, const char*)                                          \
  X(Splitter, const SplitterDescriptor&, const char*)                                                  \
  X(Stack, const StackDescriptor&, const char*)                                                        \
  X(StandIn, const StandInDescriptor&, const char*)                                                    \
  X(StridedSlice, const StridedSliceDescriptor&, const char*)                                          \
  X(Subtraction, const char*)                                                                          \
  X(Switch, const char*)                                                                               \
  X(Transpose, const TransposeDescriptor&, const char*)                                                \
  X(TransposeConvolution2d, const TransposeConvolution2dDescriptor&, const ConstTensor&,               \
    const Optional<ConstTensor>&, const char*)

namespace armnn {

class IConnectableLayer;

class MARQUET_ARMNN_API ILayerVisitor {
 public:
#define X(kind, ...) virtual void Visit##kind##Layer(const IConnectableLayer*, __VA_ARGS__ = nullptr) = 0;
  MARQUET_ARMNN_VISITS(X)
#undef X
  virtual void VisitConcatLayer(const IConnectableLayer* layer, const OriginsDescriptor& how,
                                const char* name = nullptr) {
    VisitMergerLayer(layer, how, name);
  }
  virtual void StartVisit() {}
  virtual void FinishVisit() {}

 protected:
  virtual ~ILayerVisitor() = default;
};

}  // namespace armnn
