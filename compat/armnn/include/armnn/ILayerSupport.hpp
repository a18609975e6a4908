// Whether a backend takes a layer. The answer is Optimize's for a network of that layer alone, whose
// constants are zeros, so a question costs as much as compiling the layer.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "armnn/INetwork.hpp"

namespace armnn {

class MARQUET_ARMNN_API LayerSupportHandle {
  using Info = const TensorInfo&;
  using Infos = std::vector<const TensorInfo*>;
  using Reason = Optional<std::string&>;

 public:
  explicit LayerSupportHandle(BackendId backend);
  bool IsBackendRegistered() const { return is_registered_; }

  // 20.08 gives a pointer, which is null for a backend that is not there.
  const LayerSupportHandle* operator->() const { return this; }
  explicit operator bool() const { return is_registered_; }
  operator std::shared_ptr<LayerSupportHandle>() const {
    return is_registered_ ? std::make_shared<LayerSupportHandle>(*this) : nullptr;
  }

// NOLINTBEGIN(bugprone-macro-parentheses)
#define MARQUET_ARMNN_UNARY(Kind)                                                              \
  bool Is##Kind##Supported(Info x, Info y, const Reason& why = {}) const {                     \
    return ask({&x}, {&y}, why, [](INetwork& network) { return network.Add##Kind##Layer(); }); \
  }
#define MARQUET_ARMNN_BINARY(Kind)                                                                 \
  bool Is##Kind##Supported(Info a, Info b, Info y, const Reason& why = {}) const {                 \
    return ask({&a, &b}, {&y}, why, [](INetwork& network) { return network.Add##Kind##Layer(); }); \
  }
#define MARQUET_ARMNN_ADD(Kind) [&](INetwork& network) { return network.Add##Kind##Layer(how); }
#define MARQUET_ARMNN_DESCRIBED_UNARY(Kind)                                                             \
  bool Is##Kind##Supported(Info x, Info y, const Kind##Descriptor& how, const Reason& why = {}) const { \
    return ask({&x}, {&y}, why, MARQUET_ARMNN_ADD(Kind));                                               \
  }
#define MARQUET_ARMNN_DESCRIBED_BINARY(Kind)                                                            \
  bool Is##Kind##Supported(Info a, Info b, Info y, const Kind##Descriptor& how, const Reason& why = {}) \
      const {                                                                                           \
    return ask({&a, &b}, {&y}, why, MARQUET_ARMNN_ADD(Kind));                                           \
  }
#define MARQUET_ARMNN_CONVOLUTION(Name, Kind)                                                       \
  bool Is##Name##Supported(Info x, Info y, const Kind##Descriptor& how, Info weights,               \
                           const Optional<TensorInfo>& bias, const Reason& why = {}) const {        \
    return ask({&x, &weights, bias ? &bias.value() : nullptr}, {&y}, why, MARQUET_ARMNN_ADD(Kind)); \
  }
  MARQUET_ARMNN_UNARY(Cast)
  MARQUET_ARMNN_UNARY(Dequantize)
  MARQUET_ARMNN_UNARY(Floor)
  MARQUET_ARMNN_UNARY(Quantize)
  MARQUET_ARMNN_UNARY(Rank)
  MARQUET_ARMNN_UNARY(Shape)
  MARQUET_ARMNN_UNARY(Abs)
  MARQUET_ARMNN_UNARY(Rsqrt)
  MARQUET_ARMNN_BINARY(Addition)
  MARQUET_ARMNN_BINARY(Division)
  MARQUET_ARMNN_BINARY(Maximum)
  MARQUET_ARMNN_BINARY(Minimum)
  MARQUET_ARMNN_BINARY(Multiplication)
  MARQUET_ARMNN_BINARY(Subtraction)
  MARQUET_ARMNN_BINARY(Equal)
  MARQUET_ARMNN_BINARY(Greater)
  MARQUET_ARMNN_BINARY(GatherNd)
  MARQUET_ARMNN_BINARY(Prelu)
  MARQUET_ARMNN_BINARY(ReverseV2)
  MARQUET_ARMNN_BINARY(Merge)
  MARQUET_ARMNN_DESCRIBED_UNARY(Activation)
  MARQUET_ARMNN_DESCRIBED_UNARY(ArgMinMax)
  MARQUET_ARMNN_DESCRIBED_UNARY(BatchToSpaceNd)
  MARQUET_ARMNN_DESCRIBED_UNARY(ChannelShuffle)
  MARQUET_ARMNN_DESCRIBED_UNARY(DepthToSpace)
  MARQUET_ARMNN_DESCRIBED_UNARY(ElementwiseUnary)
  MARQUET_ARMNN_DESCRIBED_UNARY(Fill)
  MARQUET_ARMNN_DESCRIBED_UNARY(InstanceNormalization)
  MARQUET_ARMNN_DESCRIBED_UNARY(L2Normalization)
  MARQUET_ARMNN_DESCRIBED_UNARY(LogSoftmax)
  MARQUET_ARMNN_DESCRIBED_UNARY(Mean)
  MARQUET_ARMNN_DESCRIBED_UNARY(Normalization)
  MARQUET_ARMNN_DESCRIBED_UNARY(Pad)
  MARQUET_ARMNN_DESCRIBED_UNARY(Permute)
  MARQUET_ARMNN_DESCRIBED_UNARY(Pooling2d)
  MARQUET_ARMNN_DESCRIBED_UNARY(Pooling3d)
  MARQUET_ARMNN_DESCRIBED_UNARY(Reduce)
  MARQUET_ARMNN_DESCRIBED_UNARY(Reshape)
  MARQUET_ARMNN_DESCRIBED_UNARY(Resize)
  MARQUET_ARMNN_DESCRIBED_UNARY(Slice)
  MARQUET_ARMNN_DESCRIBED_UNARY(Softmax)
  MARQUET_ARMNN_DESCRIBED_UNARY(SpaceToBatchNd)
  MARQUET_ARMNN_DESCRIBED_UNARY(SpaceToDepth)
  MARQUET_ARMNN_DESCRIBED_UNARY(StridedSlice)
  MARQUET_ARMNN_DESCRIBED_UNARY(Tile)
  MARQUET_ARMNN_DESCRIBED_UNARY(Transpose)
  MARQUET_ARMNN_DESCRIBED_UNARY(BroadcastTo)
  MARQUET_ARMNN_DESCRIBED_BINARY(BatchMatMul)
  MARQUET_ARMNN_DESCRIBED_BINARY(Comparison)
  MARQUET_ARMNN_DESCRIBED_BINARY(ElementwiseBinary)
  MARQUET_ARMNN_DESCRIBED_BINARY(Gather)
  MARQUET_ARMNN_DESCRIBED_BINARY(LogicalBinary)
  MARQUET_ARMNN_CONVOLUTION(Convolution2d, Convolution2d)
  MARQUET_ARMNN_CONVOLUTION(Convolution3d, Convolution3d)
  MARQUET_ARMNN_CONVOLUTION(DepthwiseConvolution, DepthwiseConvolution2d)
  MARQUET_ARMNN_CONVOLUTION(DilatedDepthwiseConvolution, DepthwiseConvolution2d)
  // NOLINTEND(bugprone-macro-parentheses)

  bool IsInputSupported(Info x, const Reason& why = {}) const {
    return IsReshapeSupported(x, x, ReshapeDescriptor(x.GetShape()), why);
  }
  bool IsOutputSupported(Info y, const Reason& why = {}) const { return IsInputSupported(y, why); }
  bool IsConstantSupported(Info y, const Reason& why = {}) const { return IsInputSupported(y, why); }
  bool IsLogicalUnarySupported(Info x, Info y, const ElementwiseUnaryDescriptor& how,
                               const Reason& why = {}) const {
    return IsElementwiseUnarySupported(x, y, how, why);
  }
  bool IsFullyConnectedSupported(Info x, Info y, Info weights, Info bias, const FullyConnectedDescriptor& how,
                                 const Reason& why = {}) const {
    return ask({&x, &weights, &bias}, {&y}, why, MARQUET_ARMNN_ADD(FullyConnected));
  }
  bool IsConcatSupported(const Infos& xs, Info y, const OriginsDescriptor& how,
                         const Reason& why = {}) const {
    return ask(xs, {&y}, why, MARQUET_ARMNN_ADD(Concat));
  }
  bool IsStackSupported(const Infos& xs, Info y, const StackDescriptor& how, const Reason& why = {}) const {
    return ask(xs, {&y}, why, MARQUET_ARMNN_ADD(Stack));
  }
  bool IsStandInSupported(const Infos& xs, const Infos& ys, const StandInDescriptor& how,
                          const Reason& why = {}) const {
    return ask(xs, ys, why, MARQUET_ARMNN_ADD(StandIn));
  }
  bool IsScatterNdSupported(Info x, Info indices, Info updates, Info y, const ScatterNdDescriptor& how,
                            const Reason& why = {}) const {
    return ask({&x, &indices, &updates}, {&y}, why, MARQUET_ARMNN_ADD(ScatterNd));
  }
#undef MARQUET_ARMNN_UNARY
#undef MARQUET_ARMNN_BINARY
#undef MARQUET_ARMNN_ADD
#undef MARQUET_ARMNN_DESCRIBED_UNARY
#undef MARQUET_ARMNN_DESCRIBED_BINARY
#undef MARQUET_ARMNN_CONVOLUTION

  bool IsSwitchSupported(Info x, Info condition, Info if_false, Info if_true, const Reason& why = {}) const;
  bool IsSplitterSupported(Info x, const std::vector<std::reference_wrapper<TensorInfo>>& ys,
                           const ViewsDescriptor& how, const Reason& why = {}) const;
  bool IsBatchNormalizationSupported(Info x, Info y, Info mean, Info variance, Info beta, Info gamma,
                                     const BatchNormalizationDescriptor& how, const Reason& why = {}) const;
  bool IsTransposeConvolution2dSupported(Info x, Info y, const TransposeConvolution2dDescriptor& how,
                                         Info weights, const Optional<TensorInfo>& bias,
                                         const Reason& why = {}) const;
  bool IsDetectionPostProcessSupported(Info encodings, Info scores, Info anchors, Info found_boxes,
                                       Info found_classes, Info found_scores, Info found_count,
                                       const DetectionPostProcessDescriptor& how,
                                       const Reason& why = {}) const;
  bool IsLstmSupported(Info x, Info hidden, Info cell, Info scratch, Info next_hidden, Info next_cell, Info y,
                       const LstmDescriptor& how, const LstmInputParamsInfo& weights,
                       const Reason& why = {}) const;
  bool IsUnidirectionalSequenceLstmSupported(Info x, Info hidden, Info cell, Info next_hidden, Info next_cell,
                                             Info y, const LstmDescriptor& how,
                                             const LstmInputParamsInfo& weights,
                                             const Reason& why = {}) const;
  bool IsQLstmSupported(Info x, Info hidden, Info cell, Info next_hidden, Info next_cell, Info y,
                        const QLstmDescriptor& how, const LstmInputParamsInfo& weights,
                        const Reason& why = {}) const;
  bool IsQuantizedLstmSupported(Info x, Info cell, Info hidden, Info next_cell, Info y,
                                const QuantizedLstmInputParamsInfo& weights, const Reason& why = {}) const;

 private:
  // Inputs past the layer's slots are passed over.
  bool ask(const Infos& inputs, const Infos& outputs, const Reason& why,
           const std::function<IConnectableLayer*(INetwork&)>& add) const;

  BackendId backend_;
  bool is_registered_;
};

using ILayerSupport = LayerSupportHandle;

inline LayerSupportHandle GetILayerSupportByBackendId(const BackendId& backend) {
  return LayerSupportHandle(backend);
}

}  // namespace armnn
