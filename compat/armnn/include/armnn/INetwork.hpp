#pragma once

#include <iosfwd>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "armnn/BackendOptions.hpp"
#include "armnn/Descriptors.hpp"
#include "armnn/ILayerVisitor.hpp"
#include "armnn/IProfiler.hpp"
#include "armnn/IStrategy.hpp"
#include "armnn/Logging.hpp"
#include "armnn/LstmParams.hpp"
#include "armnn/Optional.hpp"
#include "armnn/Tensor.hpp"

namespace armnn {

namespace detail {
struct Network;
struct Program;
}  // namespace detail

class IConnectableLayer;
class IOutputSlot;

class MARQUET_ARMNN_API IInputSlot {
 public:
  virtual IOutputSlot* GetConnection() const = 0;
  virtual IConnectableLayer& GetOwningIConnectableLayer() const = 0;
  virtual unsigned int GetSlotIndex() const = 0;
  // The connection's, unless the slot has been given one of its own, such as with more axes of size 1.
  virtual const TensorInfo& GetTensorInfo() const = 0;
  virtual void SetTensorInfo(const TensorInfo& info) = 0;
  virtual bool IsTensorInfoSet() const = 0;
  virtual bool IsTensorInfoOverridden() const = 0;

 protected:
  ~IInputSlot() = default;
};

class MARQUET_ARMNN_API IOutputSlot {
 public:
  virtual int Connect(IInputSlot& destination) = 0;
  virtual void Disconnect(IInputSlot& destination) = 0;
  virtual unsigned int GetNumConnections() const = 0;
  virtual IInputSlot* GetConnection(unsigned int index) const = 0;
  virtual void SetTensorInfo(const TensorInfo& info) = 0;
  virtual const TensorInfo& GetTensorInfo() const = 0;
  virtual bool IsTensorInfoSet() const = 0;
  virtual unsigned int CalculateIndexOnOwner() const = 0;
  virtual IConnectableLayer& GetOwningIConnectableLayer() const = 0;
  virtual LayerGuid GetOwningLayerGuid() const = 0;

 protected:
  ~IOutputSlot() = default;
};

// It belongs to its network.
class MARQUET_ARMNN_API IConnectableLayer {
 public:
  virtual const char* GetName() const = 0;
  virtual LayerGuid GetGuid() const = 0;
  virtual unsigned int GetNumInputSlots() const = 0;
  virtual unsigned int GetNumOutputSlots() const = 0;
  virtual IInputSlot& GetInputSlot(unsigned int index) const = 0;
  virtual IOutputSlot& GetOutputSlot(unsigned int index) const = 0;
  virtual LayerType GetType() const = 0;
  virtual const BaseDescriptor& GetParameters() const = 0;
  // For inputs of these shapes. A bias may be left out, and any beyond the layer's slots don't count.
  virtual std::vector<TensorShape> InferOutputShapes(const std::vector<TensorShape>& inputs) const = 0;
  // The layer runs on this backend if that is available and takes it.
  virtual void BackendSelectionHint(Optional<BackendId> backend) = 0;
  virtual void ExecuteStrategy(IStrategy& strategy) const = 0;
  virtual void Accept(ILayerVisitor& visitor) const = 0;

 protected:
  ~IConnectableLayer() = default;
};

class INetwork;
class IOptimizedNetwork;
using INetworkPtr = std::unique_ptr<INetwork, void (*)(INetwork*)>;
using IOptimizedNetworkPtr = std::unique_ptr<IOptimizedNetwork, void (*)(IOptimizedNetwork*)>;

// Constants are copied when their layer is added. A parser's network takes no further layers.
class MARQUET_ARMNN_API INetwork {
 public:
  static INetwork* CreateRaw(const NetworkOptions& options = {});
  static INetworkPtr Create(const NetworkOptions& options = {}) { return {CreateRaw(options), &Destroy}; }
  static void Destroy(INetwork* network) { delete network; }

  IConnectableLayer* AddInputLayer(LayerBindingId id, const char* name = nullptr);
  IConnectableLayer* AddOutputLayer(LayerBindingId id, const char* name = nullptr);
  IConnectableLayer* AddConstantLayer(const ConstTensor& tensor, const char* name = nullptr);

  IConnectableLayer* AddAdditionLayer(const char* name = nullptr) {
    return add(LayerType::Addition, NullDescriptor(), name);
  }
  IConnectableLayer* AddCastLayer(const char* name = nullptr) {
    return add(LayerType::Cast, NullDescriptor(), name);
  }
  IConnectableLayer* AddDequantizeLayer(const char* name = nullptr) {
    return add(LayerType::Dequantize, NullDescriptor(), name);
  }
  IConnectableLayer* AddDivisionLayer(const char* name = nullptr) {
    return add(LayerType::Division, NullDescriptor(), name);
  }
  IConnectableLayer* AddFloorLayer(const char* name = nullptr) {
    return add(LayerType::Floor, NullDescriptor(), name);
  }
  IConnectableLayer* AddGatherNdLayer(const char* name = nullptr) {
    return add(LayerType::GatherNd, NullDescriptor(), name);
  }
  IConnectableLayer* AddMaximumLayer(const char* name = nullptr) {
    return add(LayerType::Maximum, NullDescriptor(), name);
  }
  IConnectableLayer* AddMergeLayer(const char* name = nullptr) {
    return add(LayerType::Merge, NullDescriptor(), name);
  }
  IConnectableLayer* AddMinimumLayer(const char* name = nullptr) {
    return add(LayerType::Minimum, NullDescriptor(), name);
  }
  IConnectableLayer* AddMultiplicationLayer(const char* name = nullptr) {
    return add(LayerType::Multiplication, NullDescriptor(), name);
  }
  IConnectableLayer* AddPreluLayer(const char* name = nullptr) {
    return add(LayerType::Prelu, NullDescriptor(), name);
  }
  IConnectableLayer* AddQuantizeLayer(const char* name = nullptr) {
    return add(LayerType::Quantize, NullDescriptor(), name);
  }
  IConnectableLayer* AddRankLayer(const char* name = nullptr) {
    return add(LayerType::Rank, NullDescriptor(), name);
  }
  IConnectableLayer* AddReverseV2Layer(const char* name = nullptr) {
    return add(LayerType::ReverseV2, NullDescriptor(), name);
  }
  IConnectableLayer* AddShapeLayer(const char* name = nullptr) {
    return add(LayerType::Shape, NullDescriptor(), name);
  }
  IConnectableLayer* AddSubtractionLayer(const char* name = nullptr) {
    return add(LayerType::Subtraction, NullDescriptor(), name);
  }
  IConnectableLayer* AddSwitchLayer(const char* name = nullptr) {
    return add(LayerType::Switch, NullDescriptor(), name);
  }

  IConnectableLayer* AddActivationLayer(const ActivationDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Activation, how, name);
  }
  IConnectableLayer* AddArgMinMaxLayer(const ArgMinMaxDescriptor& how, const char* name = nullptr) {
    return add(LayerType::ArgMinMax, how, name);
  }
  IConnectableLayer* AddBatchMatMulLayer(const BatchMatMulDescriptor& how, const char* name = nullptr) {
    return add(LayerType::BatchMatMul, how, name);
  }
  IConnectableLayer* AddBatchToSpaceNdLayer(const BatchToSpaceNdDescriptor& how, const char* name = nullptr) {
    return add(LayerType::BatchToSpaceNd, how, name);
  }
  IConnectableLayer* AddBroadcastToLayer(const BroadcastToDescriptor& how, const char* name = nullptr) {
    return add(LayerType::BroadcastTo, how, name);
  }
  IConnectableLayer* AddChannelShuffleLayer(const ChannelShuffleDescriptor& how, const char* name = nullptr) {
    return add(LayerType::ChannelShuffle, how, name);
  }
  IConnectableLayer* AddComparisonLayer(const ComparisonDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Comparison, how, name);
  }
  IConnectableLayer* AddConcatLayer(const ConcatDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Concat, how, name);
  }
  IConnectableLayer* AddDepthToSpaceLayer(const DepthToSpaceDescriptor& how, const char* name = nullptr) {
    return add(LayerType::DepthToSpace, how, name);
  }
  IConnectableLayer* AddElementwiseBinaryLayer(const ElementwiseBinaryDescriptor& how,
                                               const char* name = nullptr) {
    return add(LayerType::ElementwiseBinary, how, name);
  }
  IConnectableLayer* AddElementwiseUnaryLayer(const ElementwiseUnaryDescriptor& how,
                                              const char* name = nullptr) {
    return add(LayerType::ElementwiseUnary, how, name);
  }
  IConnectableLayer* AddFillLayer(const FillDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Fill, how, name);
  }
  IConnectableLayer* AddGatherLayer(const GatherDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Gather, how, name);
  }
  IConnectableLayer* AddInstanceNormalizationLayer(const InstanceNormalizationDescriptor& how,
                                                   const char* name = nullptr) {
    return add(LayerType::InstanceNormalization, how, name);
  }
  IConnectableLayer* AddL2NormalizationLayer(const L2NormalizationDescriptor& how,
                                             const char* name = nullptr) {
    return add(LayerType::L2Normalization, how, name);
  }
  IConnectableLayer* AddLogicalBinaryLayer(const LogicalBinaryDescriptor& how, const char* name = nullptr) {
    return add(LayerType::LogicalBinary, how, name);
  }
  IConnectableLayer* AddLogSoftmaxLayer(const LogSoftmaxDescriptor& how, const char* name = nullptr) {
    return add(LayerType::LogSoftmax, how, name);
  }
  IConnectableLayer* AddMeanLayer(const MeanDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Mean, how, name);
  }
  IConnectableLayer* AddNormalizationLayer(const NormalizationDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Normalization, how, name);
  }
  IConnectableLayer* AddPadLayer(const PadDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Pad, how, name);
  }
  IConnectableLayer* AddPermuteLayer(const PermuteDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Permute, how, name);
  }
  IConnectableLayer* AddPooling2dLayer(const Pooling2dDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Pooling2d, how, name);
  }
  IConnectableLayer* AddPooling3dLayer(const Pooling3dDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Pooling3d, how, name);
  }
  IConnectableLayer* AddReduceLayer(const ReduceDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Reduce, how, name);
  }
  IConnectableLayer* AddReshapeLayer(const ReshapeDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Reshape, how, name);
  }
  IConnectableLayer* AddResizeLayer(const ResizeDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Resize, how, name);
  }
  IConnectableLayer* AddScatterNdLayer(const ScatterNdDescriptor& how, const char* name = nullptr) {
    return add(LayerType::ScatterNd, how, name);
  }
  IConnectableLayer* AddSliceLayer(const SliceDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Slice, how, name);
  }
  IConnectableLayer* AddSoftmaxLayer(const SoftmaxDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Softmax, how, name);
  }
  IConnectableLayer* AddSpaceToBatchNdLayer(const SpaceToBatchNdDescriptor& how, const char* name = nullptr) {
    return add(LayerType::SpaceToBatchNd, how, name);
  }
  IConnectableLayer* AddSpaceToDepthLayer(const SpaceToDepthDescriptor& how, const char* name = nullptr) {
    return add(LayerType::SpaceToDepth, how, name);
  }
  IConnectableLayer* AddSplitterLayer(const SplitterDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Splitter, how, name);
  }
  IConnectableLayer* AddStackLayer(const StackDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Stack, how, name);
  }
  IConnectableLayer* AddStandInLayer(const StandInDescriptor& how, const char* name = nullptr) {
    return add(LayerType::StandIn, how, name);
  }
  IConnectableLayer* AddStridedSliceLayer(const StridedSliceDescriptor& how, const char* name = nullptr) {
    return add(LayerType::StridedSlice, how, name);
  }
  IConnectableLayer* AddTileLayer(const TileDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Tile, how, name);
  }
  IConnectableLayer* AddTransposeLayer(const TransposeDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Transpose, how, name);
  }

  // As in 24.x: the weights come in at slot 1 and the bias at slot 2. Depthwise weights are
  // 1 x height x width x (channels * multiplier).
  IConnectableLayer* AddConvolution2dLayer(const Convolution2dDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Convolution2d, how, name);
  }
  IConnectableLayer* AddConvolution3dLayer(const Convolution3dDescriptor& how, const char* name = nullptr) {
    return add(LayerType::Convolution3d, how, name);
  }
  IConnectableLayer* AddDepthwiseConvolution2dLayer(const DepthwiseConvolution2dDescriptor& how,
                                                    const char* name = nullptr) {
    return add(LayerType::DepthwiseConvolution2d, how, name);
  }
  IConnectableLayer* AddFullyConnectedLayer(const FullyConnectedDescriptor& how, const char* name = nullptr) {
    return add(LayerType::FullyConnected, how, name);
  }

  // As in 20.08: the layer holds them. Depthwise weights are multiplier x channels x height x width.
  IConnectableLayer* AddConvolution2dLayer(const Convolution2dDescriptor& how, const ConstTensor& weights,
                                           const Optional<ConstTensor>& bias, const char* name = nullptr);
  IConnectableLayer* AddDepthwiseConvolution2dLayer(const DepthwiseConvolution2dDescriptor& how,
                                                    const ConstTensor& weights,
                                                    const Optional<ConstTensor>& bias,
                                                    const char* name = nullptr);
  IConnectableLayer* AddFullyConnectedLayer(const FullyConnectedDescriptor& how, const ConstTensor& weights,
                                            const Optional<ConstTensor>& bias, const char* name = nullptr);
  IConnectableLayer* AddConvolution2dLayer(const Convolution2dDescriptor& how, const ConstTensor& weights,
                                           const char* name = nullptr) {
    return AddConvolution2dLayer(how, weights, EmptyOptional(), name);
  }
  IConnectableLayer* AddDepthwiseConvolution2dLayer(const DepthwiseConvolution2dDescriptor& how,
                                                    const ConstTensor& weights, const char* name = nullptr) {
    return AddDepthwiseConvolution2dLayer(how, weights, EmptyOptional(), name);
  }
  IConnectableLayer* AddFullyConnectedLayer(const FullyConnectedDescriptor& how, const ConstTensor& weights,
                                            const char* name = nullptr) {
    return AddFullyConnectedLayer(how, weights, EmptyOptional(), name);
  }

  IConnectableLayer* AddTransposeConvolution2dLayer(const TransposeConvolution2dDescriptor& how,
                                                    const ConstTensor& weights,
                                                    const Optional<ConstTensor>& bias,
                                                    const char* name = nullptr);
  IConnectableLayer* AddBatchNormalizationLayer(const BatchNormalizationDescriptor& how,
                                                const ConstTensor& mean, const ConstTensor& variance,
                                                const ConstTensor& beta, const ConstTensor& gamma,
                                                const char* name = nullptr);
  IConnectableLayer* AddDetectionPostProcessLayer(const DetectionPostProcessDescriptor& how,
                                                  const ConstTensor& anchors, const char* name = nullptr);
  IConnectableLayer* AddLstmLayer(const LstmDescriptor& how, const LstmInputParams& tensors,
                                  const char* name = nullptr);
  IConnectableLayer* AddUnidirectionalSequenceLstmLayer(const UnidirectionalSequenceLstmDescriptor& how,
                                                        const LstmInputParams& tensors,
                                                        const char* name = nullptr);
  IConnectableLayer* AddQLstmLayer(const QLstmDescriptor& how, const LstmInputParams& tensors,
                                   const char* name = nullptr);
  IConnectableLayer* AddQuantizedLstmLayer(const QuantizedLstmInputParams& tensors,
                                           const char* name = nullptr);

  // Older names, which 20.08 still has.
  IConnectableLayer* AddAbsLayer(const char* name = nullptr) {
    return AddElementwiseUnaryLayer(UnaryOperation::Abs, name);
  }
  IConnectableLayer* AddRsqrtLayer(const char* name = nullptr) {
    return AddElementwiseUnaryLayer(UnaryOperation::Rsqrt, name);
  }
  IConnectableLayer* AddEqualLayer(const char* name = nullptr) {
    return AddComparisonLayer(ComparisonOperation::Equal, name);
  }
  IConnectableLayer* AddGreaterLayer(const char* name = nullptr) {
    return AddComparisonLayer(ComparisonOperation::Greater, name);
  }
  IConnectableLayer* AddGatherLayer(const char* name = nullptr) {
    return AddGatherLayer(GatherDescriptor(), name);
  }
  IConnectableLayer* AddMergerLayer(const MergerDescriptor& how, const char* name = nullptr) {
    return AddConcatLayer(how, name);
  }
  IConnectableLayer* AddResizeBilinearLayer(ResizeBilinearDescriptor how, const char* name = nullptr) {
    how.m_Method = ResizeMethod::Bilinear;
    return AddResizeLayer(how, name);
  }

  // These go through the layers in an order in which they can run, with the inputs first and the outputs
  // last. A parser's network has one PreCompiled layer between those.
  void ExecuteStrategy(IStrategy& strategy) const;
  void Accept(ILayerVisitor& visitor) const;
  Status PrintGraph() const;
  LayerGuid GetGuid() const;

 private:
  friend struct detail::Network;
  INetwork();
  ~INetwork();
  // The descriptor is of the class that goes with the type.
  IConnectableLayer* add(LayerType type, const BaseDescriptor& how, const char* name);

  std::unique_ptr<detail::Network> network_;
};

class MARQUET_ARMNN_API IOptimizedNetwork {
 public:
  static void Destroy(IOptimizedNetwork* network) { delete network; }

  // These show Marquet's operators, before they are fused.
  Status PrintGraph() const;
  Status SerializeToDot(std::ostream& out) const;
  uint32_t GetNumInputs() const;
  uint32_t GetNumOutputs() const;
  LayerGuid GetGuid() const;
  // The one that the runtime gives once this is loaded.
  std::shared_ptr<IProfiler> GetProfiler() const;
  // Shows the layers as they were given, with the shapes that were inferred.
  void ExecuteStrategy(IStrategy& strategy) const;

 private:
  friend struct detail::Program;
  IOptimizedNetwork() = default;
  std::shared_ptr<const detail::Program> program_;
  std::shared_ptr<const detail::Network> layers_;
};

struct OptimizerOptions {
  OptimizerOptions() = default;
  OptimizerOptions(bool fp16, bool debug, bool bf16 = false,
                   ShapeInferenceMethod shapes = ShapeInferenceMethod::ValidateOnly, bool imports = false,
                   ModelOptions options = {}, bool exports = false, bool debug_to_file = false,
                   bool expanded_dims = false)
      : m_ReduceFp32ToFp16(fp16),
        m_ReduceFp32ToBf16(bf16),
        m_Debug(debug),
        m_DebugToFile(debug_to_file),
        m_ImportEnabled(imports),
        m_ExportEnabled(exports),
        m_AllowExpandedDims(expanded_dims),
        m_shapeInferenceMethod(shapes),
        m_ModelOptions(std::move(options)) {}
  OptimizerOptions(bool fp16, bool debug, bool bf16, bool imports, ModelOptions options = {},
                   bool exports = false, bool debug_to_file = false)
      : OptimizerOptions(fp16, debug, bf16, ShapeInferenceMethod::ValidateOnly, imports, std::move(options),
                         exports, debug_to_file) {}

  MARQUET_ARMNN_API std::string ToString() const;

  bool m_ReduceFp32ToFp16 = false;
  bool m_ReduceFp32ToBf16 = false;
  bool m_Debug = false;
  bool m_DebugToFile = false;
  bool m_ImportEnabled = false;
  bool m_ExportEnabled = false;
  bool m_ProfilingEnabled = false;
  bool m_AllowExpandedDims = false;
  ShapeInferenceMethod m_shapeInferenceMethod = ShapeInferenceMethod::ValidateOnly;
  ModelOptions m_ModelOptions;
};

class OptimizerOptionsOpaque {
 public:
  OptimizerOptionsOpaque() = default;
  OptimizerOptionsOpaque(OptimizerOptions options) : options_(std::move(options)) {}
  OptimizerOptionsOpaque(bool fp16, bool debug, bool bf16 = false,
                         ShapeInferenceMethod shapes = ShapeInferenceMethod::ValidateOnly,
                         bool imports = false, const ModelOptions& options = {}, bool exports = false,
                         bool debug_to_file = false, bool expanded_dims = false)
      : options_(fp16, debug, bf16, shapes, imports, options, exports, debug_to_file, expanded_dims) {}
  OptimizerOptionsOpaque(bool fp16, bool debug, bool bf16, bool imports, const ModelOptions& options = {},
                         bool exports = false, bool debug_to_file = false)
      : options_(fp16, debug, bf16, imports, options, exports, debug_to_file) {}

  std::string ToString() const { return options_.ToString(); }
  bool GetReduceFp32ToFp16() const { return options_.m_ReduceFp32ToFp16; }
  bool GetReduceFp32ToBf16() const { return options_.m_ReduceFp32ToBf16; }
  bool GetDebugEnabled() const { return options_.m_Debug; }
  bool GetDebugToFileEnabled() const { return options_.m_DebugToFile; }
  bool GetImportEnabled() const { return options_.m_ImportEnabled; }
  bool GetExportEnabled() const { return options_.m_ExportEnabled; }
  bool GetProfilingEnabled() const { return options_.m_ProfilingEnabled; }
  bool GetAllowExpandedDims() const { return options_.m_AllowExpandedDims; }
  ShapeInferenceMethod GetShapeInferenceMethod() const { return options_.m_shapeInferenceMethod; }
  ModelOptions GetModelOptions() const { return options_.m_ModelOptions; }

  void SetReduceFp32ToFp16(bool on) { options_.m_ReduceFp32ToFp16 = on; }
  void SetDebugEnabled(bool on) { options_.m_Debug = on; }
  void SetDebugToFileEnabled(bool on) { options_.m_DebugToFile = on; }
  void SetImportEnabled(bool on) { options_.m_ImportEnabled = on; }
  void SetExportEnabled(bool on) { options_.m_ExportEnabled = on; }
  void SetProfilingEnabled(bool on) { options_.m_ProfilingEnabled = on; }
  void SetAllowExpandedDims(bool on) { options_.m_AllowExpandedDims = on; }
  void SetShapeInferenceMethod(ShapeInferenceMethod method) { options_.m_shapeInferenceMethod = method; }
  void AddModelOption(const BackendOptions& options) { options_.m_ModelOptions.push_back(options); }

 private:
  OptimizerOptions options_;
};

// Compiles the network for the backends that this machine has. `messages` gets the warnings and any error.
MARQUET_ARMNN_API IOptimizedNetworkPtr
Optimize(const INetwork& network, const std::vector<BackendId>& backends, const IDeviceSpec& device,
         const OptimizerOptionsOpaque& options = {},
         const Optional<std::vector<std::string>&>& messages = EmptyOptional());

}  // namespace armnn
