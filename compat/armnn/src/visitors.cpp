// Shows layers to an IStrategy or an ILayerVisitor.
#include "network.hpp"

namespace armnn {
namespace detail {
namespace {

using NamedTensors = std::map<std::string_view, ConstTensor>;

// A visitor expects a layer's weights and bias with it, also where they are its further inputs.
NamedTensors tensors_to_visit(const Layer& layer) {
  NamedTensors tensors;
  for (const auto& [name, weights] : layer.record.weights) tensors[name] = tensor_of(weights);
  if (std::ranges::count(layer.record.schema().weights, "weights") == 0) return tensors;
  for (size_t slot = 1; slot < layer.inputs.size(); ++slot) {
    const OutputSlot* source = layer.inputs[slot].source;
    if (source != nullptr && source->owner->record.kind == format::Kind::kConstant)
      tensors[slot == 1 ? "weights" : "bias"] = tensor_of(source->owner->record.weights.at("value"));
  }
  return tensors;
}

}  // namespace

void Layer::ExecuteStrategy(IStrategy& strategy) const {
  std::vector<ConstTensor> constants;
  const auto add = [&](std::string_view name) {
    if (const auto found = record.weights.find(name); found != record.weights.end())
      constants.push_back(tensor_of(found->second));
  };
  if (record.kind == format::Kind::kLstm || record.kind == format::Kind::kUnidirectionalSequenceLstm) {
    for (const LstmTensor& tensor : lstm_tensors()) add(tensor.name);
  } else if (record.kind == format::Kind::kQLstm) {
    for (const LstmTensor& tensor : lstm_tensors()) add(tensor.name);
  } else {
    for (const std::string_view name : record.schema().weights) add(name);
  }
  strategy.ExecuteStrategy(this, *descriptor, constants, GetName(), record.binding);
}

void Layer::Accept(ILayerVisitor& visitor) const {
  NamedTensors held = tensors_to_visit(*this);
  const Optional<ConstTensor> bias =
      held.contains("bias") ? Optional<ConstTensor>(held["bias"]) : EmptyOptional();
  LstmInputParams lstm;
  for (const auto& [name, member] : lstm_tensors())
    lstm.*member = held.contains(name) ? &held[name] : nullptr;
  QuantizedLstmInputParams quantized_lstm;
  static_cast<QuantizedLstmTensors<ConstTensor>&>(quantized_lstm) = lstm;

  // clang-format off
#define VISIT(kind, ...) case LayerType::kind: return visitor.Visit##kind##Layer(this, __VA_ARGS__ __VA_OPT__(,) GetName());
#define DESCRIBED(kind, ...) VISIT(kind, static_cast<const kind##Descriptor&>(*descriptor) __VA_OPT__(,) __VA_ARGS__)
#define WEIGHTED(kind) DESCRIBED(kind, held["weights"], bias)
  switch (GetType()) {
    VISIT(Addition) VISIT(Dequantize) VISIT(Division) VISIT(Floor) VISIT(Maximum) VISIT(Merge)
    VISIT(Minimum) VISIT(Multiplication) VISIT(Prelu) VISIT(Quantize) VISIT(Rank) VISIT(Subtraction)
    VISIT(Switch)
    VISIT(Input, record.binding) VISIT(Output, record.binding) VISIT(Constant, held["value"])
    VISIT(QuantizedLstm, quantized_lstm)
    DESCRIBED(Activation) DESCRIBED(ArgMinMax) DESCRIBED(BatchToSpaceNd) DESCRIBED(Comparison)
    DESCRIBED(Concat) DESCRIBED(DepthToSpace) DESCRIBED(ElementwiseUnary) DESCRIBED(Fill)
    DESCRIBED(Gather) DESCRIBED(InstanceNormalization) DESCRIBED(L2Normalization) DESCRIBED(LogSoftmax)
    DESCRIBED(Mean) DESCRIBED(Normalization) DESCRIBED(Pad) DESCRIBED(Permute) DESCRIBED(Pooling2d)
    DESCRIBED(Reshape) DESCRIBED(Resize) DESCRIBED(Slice) DESCRIBED(Softmax) DESCRIBED(SpaceToBatchNd)
    DESCRIBED(SpaceToDepth) DESCRIBED(Splitter) DESCRIBED(Stack) DESCRIBED(StandIn)
    DESCRIBED(StridedSlice) DESCRIBED(Transpose)
    DESCRIBED(BatchNormalization, held["mean"], held["variance"], held["beta"], held["gamma"])
    DESCRIBED(DetectionPostProcess, held["anchors"]) DESCRIBED(Lstm, lstm) DESCRIBED(QLstm, lstm)
    WEIGHTED(Convolution2d) WEIGHTED(DepthwiseConvolution2d) WEIGHTED(FullyConnected)
    WEIGHTED(TransposeConvolution2d)
#undef VISIT
#undef DESCRIBED
#undef WEIGHTED
        // clang-format on
        default :
        // A visitor has no function for a later kind, or for a parser's model.
        visitor.VisitStandInLayer(this, StandInDescriptor(inputs.size(), outputs.size()), GetName());
  }
}

}  // namespace detail

void INetwork::ExecuteStrategy(IStrategy& strategy) const {
  for (const detail::Layer* layer : network_->in_order()) layer->ExecuteStrategy(strategy);
}

void INetwork::Accept(ILayerVisitor& visitor) const {
  for (const detail::Layer* layer : network_->in_order()) layer->Accept(visitor);
}

}  // namespace armnn
