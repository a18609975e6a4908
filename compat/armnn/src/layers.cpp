// The calls that add a layer.
#include "network.hpp"

namespace armnn {
namespace {

using detail::record_of;
namespace format = detail::format;

IConnectableLayer* add_port(detail::Network& network, std::vector<size_t>& ports, format::Layer record,
                            LayerBindingId id) {
  for (const size_t place : ports) {
    const detail::Layer& other = *network.layers[place];
    if (other.record.binding == id)
      throw InvalidArgumentException(formatted("{} already has the binding id {}", other.label(), id));
  }
  record.binding = id;
  detail::Layer& layer = network.add(std::move(record));
  ports.push_back(layer.place);
  return &layer;
}

format::Layer with_weights(format::Layer record, const ConstTensor& weights,
                           const Optional<ConstTensor>& bias) {
  record.weights["weights"] = record_of(weights);
  if (record.integer("has_bias") == 0) return record;
  if (!bias) throw InvalidArgumentException("m_BiasEnabled is set, but there is no bias");
  record.weights["bias"] = record_of(bias.value());
  return record;
}

// Whether an LSTM with these switches reads the tensor. Applications leave the others pointing anywhere.
bool is_read(const format::Layer& record, std::string_view tensor) {
  const auto has = [&](std::string_view field) { return record.integer(field) != 0; };
  if (record.kind == format::Kind::kQuantizedLstm)
    return std::ranges::count(record.schema().weights, tensor) > 0;
  if (has("cifg") && (tensor.ends_with("_to_input") || tensor == "input_bias" || tensor == "input_norm"))
    return false;
  if (tensor.starts_with("cell_to_")) return has("peephole");
  if (tensor.starts_with("projection_")) return has("projection");
  return !tensor.ends_with("_norm") || has("layer_norm");
}

format::Layer with_tensors(format::Layer record, const LstmInputParams& tensors) {
  for (const auto& [name, member] : detail::lstm_tensors()) {
    if (!is_read(record, name)) continue;
    if (tensors.*member != nullptr) {
      record.weights[name] = record_of(*(tensors.*member));
    } else if (name != "projection_bias") {
      throw InvalidArgumentException(
          formatted("the {} layer needs the tensor `{}`", record.schema().name, name));
    }
  }
  return record;
}

}  // namespace

IConnectableLayer* INetwork::add(LayerType type, const BaseDescriptor& how, const char* name) {
  return &network_->add(record_of(type, how, name));
}

IConnectableLayer* INetwork::AddInputLayer(LayerBindingId id, const char* name) {
  return add_port(*network_, network_->inputs, record_of(LayerType::Input, NullDescriptor(), name), id);
}

IConnectableLayer* INetwork::AddOutputLayer(LayerBindingId id, const char* name) {
  return add_port(*network_, network_->outputs, record_of(LayerType::Output, NullDescriptor(), name), id);
}

IConnectableLayer* INetwork::AddConstantLayer(const ConstTensor& tensor, const char* name) {
  format::Layer record = record_of(LayerType::Constant, NullDescriptor(), name);
  record.weights["value"] = record_of(tensor);
  detail::Layer& layer = network_->add(std::move(record));
  layer.outputs[0].SetTensorInfo(tensor.GetInfo());
  return &layer;
}

IConnectableLayer* INetwork::AddConvolution2dLayer(const Convolution2dDescriptor& how,
                                                   const ConstTensor& weights,
                                                   const Optional<ConstTensor>& bias, const char* name) {
  return &network_->add(with_weights(record_of(LayerType::Convolution2d, how, name), weights, bias));
}

IConnectableLayer* INetwork::AddDepthwiseConvolution2dLayer(const DepthwiseConvolution2dDescriptor& how,
                                                            const ConstTensor& weights,
                                                            const Optional<ConstTensor>& bias,
                                                            const char* name) {
  format::Layer record = with_weights(record_of(LayerType::DepthwiseConvolution2d, how, name), weights, bias);
  record.field("old_layout") = int64_t{1};
  return &network_->add(std::move(record));
}

IConnectableLayer* INetwork::AddFullyConnectedLayer(const FullyConnectedDescriptor& how,
                                                    const ConstTensor& weights,
                                                    const Optional<ConstTensor>& bias, const char* name) {
  return &network_->add(with_weights(record_of(LayerType::FullyConnected, how, name), weights, bias));
}

IConnectableLayer* INetwork::AddTransposeConvolution2dLayer(const TransposeConvolution2dDescriptor& how,
                                                            const ConstTensor& weights,
                                                            const Optional<ConstTensor>& bias,
                                                            const char* name) {
  return &network_->add(with_weights(record_of(LayerType::TransposeConvolution2d, how, name), weights, bias));
}

IConnectableLayer* INetwork::AddBatchNormalizationLayer(const BatchNormalizationDescriptor& how,
                                                        const ConstTensor& mean, const ConstTensor& variance,
                                                        const ConstTensor& beta, const ConstTensor& gamma,
                                                        const char* name) {
  format::Layer record = record_of(LayerType::BatchNormalization, how, name);
  record.weights = {{"mean", record_of(mean)},
                    {"variance", record_of(variance)},
                    {"beta", record_of(beta)},
                    {"gamma", record_of(gamma)}};
  return &network_->add(std::move(record));
}

IConnectableLayer* INetwork::AddDetectionPostProcessLayer(const DetectionPostProcessDescriptor& how,
                                                          const ConstTensor& anchors, const char* name) {
  format::Layer record = record_of(LayerType::DetectionPostProcess, how, name);
  record.weights["anchors"] = record_of(anchors);
  return &network_->add(std::move(record));
}

IConnectableLayer* INetwork::AddLstmLayer(const LstmDescriptor& how, const LstmInputParams& tensors,
                                          const char* name) {
  return &network_->add(with_tensors(record_of(LayerType::Lstm, how, name), tensors));
}

IConnectableLayer* INetwork::AddUnidirectionalSequenceLstmLayer(
    const UnidirectionalSequenceLstmDescriptor& how, const LstmInputParams& tensors, const char* name) {
  return &network_->add(with_tensors(record_of(LayerType::UnidirectionalSequenceLstm, how, name), tensors));
}

IConnectableLayer* INetwork::AddQLstmLayer(const QLstmDescriptor& how, const LstmInputParams& tensors,
                                           const char* name) {
  return &network_->add(with_tensors(record_of(LayerType::QLstm, how, name), tensors));
}

IConnectableLayer* INetwork::AddQuantizedLstmLayer(const QuantizedLstmInputParams& tensors,
                                                   const char* name) {
  LstmInputParams all;
  static_cast<QuantizedLstmTensors<ConstTensor>&>(all) = tensors;
  return &network_->add(with_tensors(record_of(LayerType::QuantizedLstm, NullDescriptor(), name), all));
}

}  // namespace armnn
