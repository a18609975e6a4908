// Shows layers to an IStrategy or an ILayerVisitor.
#include "file_forms.hpp"
#include "network.hpp"

namespace armnn {
namespace detail {
namespace {

// A visitor expects a layer as 20.08 has it: an addition by that name, and weights with their convolution.
format::Layer in_old_terms(const Layer& layer) {
  format::Layer record = layer.record;
  format::Network sources;
  for (const InputSlot& slot : layer.inputs) {
    if (slot.source == nullptr) return layer.record;
    record.inputs.push_back({slot.index, 0});
    sources.layers.emplace_back(slot.source->owner->record).outputs = {record_of(slot.source->info)};
  }
  for (const OutputSlot& slot : layer.outputs) record.outputs.emplace_back(record_of(slot.info));
  make_old(sources, record);
  return record;
}

bool is_only_weights(const Layer& layer) {
  const auto takes_as_weights = [](const IInputSlot* reader) {
    return reader->GetSlotIndex() > 0 && takes_weights(static_cast<const InputSlot*>(reader)->owner->record);
  };
  return layer.record.kind == format::Kind::kConstant && !layer.outputs[0].readers.empty() &&
         std::ranges::all_of(layer.outputs[0].readers, takes_as_weights);
}

}  // namespace

void Layer::ExecuteStrategy(IStrategy& strategy) const {
  std::vector<ConstTensor> constants;
  const auto add = [&](std::string_view name) {
    if (const auto found = record.weights.find(name); found != record.weights.end())
      constants.push_back(tensor_of(found->second));
  };
  if (std::ranges::count(record.schema().weights, "projection_weights") > 0) {
    for (const LstmTensor& tensor : lstm_tensors()) add(tensor.name);
  } else {
    for (const std::string_view name : record.schema().weights) add(name);
  }
  strategy.ExecuteStrategy(this, *descriptor, constants, GetName(), record.binding);
}

void Layer::Accept(ILayerVisitor& visitor) const {
  const format::Layer old = in_old_terms(*this);
  const std::shared_ptr<const BaseDescriptor> how = descriptor_of(old);
  std::map<std::string_view, ConstTensor> held;
  for (const auto& [name, weights] : old.weights) held[name] = tensor_of(weights);
  const Optional<ConstTensor> bias =
      held.contains("bias") ? Optional<ConstTensor>(held["bias"]) : EmptyOptional();
  LstmInputParams lstm;
  for (const auto& [name, member] : lstm_tensors())
    lstm.*member = held.contains(name) ? &held[name] : nullptr;
  QuantizedLstmInputParams quantized_lstm;
  static_cast<QuantizedLstmTensors<ConstTensor>&>(quantized_lstm) = lstm;

  // clang-format off
#define VISIT(kind, ...) case LayerType::kind: return visitor.Visit##kind##Layer(this, __VA_ARGS__ __VA_OPT__(,) GetName());
#define DESCRIBED(kind, ...) VISIT(kind, static_cast<const kind##Descriptor&>(*how) __VA_OPT__(,) __VA_ARGS__)
#define WEIGHTED(kind) DESCRIBED(kind, held["weights"], bias)
  switch (type_of(old.kind)) {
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
  for (const detail::Layer* layer : network_->in_order()) {
    if (!detail::is_only_weights(*layer)) layer->Accept(visitor);
  }
}

}  // namespace armnn
