#include <list>

#include "armnn/BackendRegistry.hpp"
#include "armnn/ILayerSupport.hpp"
#include "device.hpp"
#include "values.hpp"

namespace armnn {
namespace {

// Constants that last as long as this.
class Zeros {
 public:
  ConstTensor operator()(const TensorInfo& info) {
    return {info, memory_.emplace_back(info.GetNumBytes()).data()};
  }

  // The weights that every LSTM has.
  template <class Params, class Infos>
  Params gates(const Infos& infos) {
    Params params;
    params.m_InputToInputWeights = of(infos.m_InputToInputWeights);
    params.m_InputToForgetWeights = of(infos.m_InputToForgetWeights);
    params.m_InputToCellWeights = of(infos.m_InputToCellWeights);
    params.m_InputToOutputWeights = of(infos.m_InputToOutputWeights);
    params.m_RecurrentToInputWeights = of(infos.m_RecurrentToInputWeights);
    params.m_RecurrentToForgetWeights = of(infos.m_RecurrentToForgetWeights);
    params.m_RecurrentToCellWeights = of(infos.m_RecurrentToCellWeights);
    params.m_RecurrentToOutputWeights = of(infos.m_RecurrentToOutputWeights);
    params.m_InputGateBias = of(infos.m_InputGateBias);
    params.m_ForgetGateBias = of(infos.m_ForgetGateBias);
    params.m_CellBias = of(infos.m_CellBias);
    params.m_OutputGateBias = of(infos.m_OutputGateBias);
    return params;
  }

  LstmInputParams lstm(const LstmInputParamsInfo& infos) {
    auto params = gates<LstmInputParams>(infos);
    params.m_CellToInputWeights = of(infos.m_CellToInputWeights);
    params.m_CellToForgetWeights = of(infos.m_CellToForgetWeights);
    params.m_CellToOutputWeights = of(infos.m_CellToOutputWeights);
    params.m_ProjectionWeights = of(infos.m_ProjectionWeights);
    params.m_ProjectionBias = of(infos.m_ProjectionBias);
    params.m_InputLayerNormWeights = of(infos.m_InputLayerNormWeights);
    params.m_ForgetLayerNormWeights = of(infos.m_ForgetLayerNormWeights);
    params.m_CellLayerNormWeights = of(infos.m_CellLayerNormWeights);
    params.m_OutputLayerNormWeights = of(infos.m_OutputLayerNormWeights);
    return params;
  }

 private:
  const ConstTensor* of(const TensorInfo* info) {
    return info != nullptr ? &tensors_.emplace_back((*this)(*info)) : nullptr;
  }

  std::list<std::vector<std::byte>> memory_;
  std::list<ConstTensor> tensors_;
};

// Gives each of the layer's slots a layer of its own.
void surround(INetwork& network, IConnectableLayer& layer, const std::vector<const TensorInfo*>& inputs,
              const std::vector<const TensorInfo*>& outputs) {
  const auto info_at = [](const std::vector<const TensorInfo*>& infos, unsigned int slot, const char* side) {
    if (slot < infos.size() && infos[slot] != nullptr) return *infos[slot];
    throw InvalidArgumentException(formatted("{} slot {} has no TensorInfo", side, slot));
  };
  Zeros zeros;
  for (unsigned int slot = 0; slot < layer.GetNumInputSlots(); ++slot) {
    const TensorInfo info = info_at(inputs, slot, "input");
    IConnectableLayer* source = info.IsConstant() && slot > 0
                                    ? network.AddConstantLayer(zeros(info))
                                    : network.AddInputLayer(static_cast<LayerBindingId>(slot));
    source->GetOutputSlot(0).SetTensorInfo(info);
    source->GetOutputSlot(0).Connect(layer.GetInputSlot(slot));
  }
  for (unsigned int slot = 0; slot < layer.GetNumOutputSlots(); ++slot) {
    layer.GetOutputSlot(slot).SetTensorInfo(info_at(outputs, slot, "output"));
    layer.GetOutputSlot(slot).Connect(
        network.AddOutputLayer(static_cast<LayerBindingId>(slot))->GetInputSlot(0));
  }
}

}  // namespace

LayerSupportHandle::LayerSupportHandle(BackendId backend)
    : backend_(std::move(backend)), is_registered_(BackendRegistryInstance().IsBackendRegistered(backend_)) {}

bool LayerSupportHandle::ask(const Infos& inputs, const Infos& outputs, const Reason& why,
                             const std::function<IConnectableLayer*(INetwork&)>& add) const try {
  const INetworkPtr network = INetwork::Create();
  surround(*network, *add(*network), inputs, outputs);
  // GpuAcc has cpu after it for what it refuses, and compiling for a device is slow.
  const BackendId backend = is_registered_ && backend_.IsGpuAcc() ? BackendId(Compute::CpuAcc) : backend_;
  Optimize(*network, {backend}, detail::Device(IRuntime::CreationOptions()));
  return true;
} catch (const Exception& error) {
  if (why) why.value() = error.what();
  return false;
}

bool LayerSupportHandle::IsSwitchSupported(Info x, Info condition, Info if_false, Info if_true,
                                           const Reason& why) const {
  return ask({&x, &condition}, {&if_false, &if_true}, why,
             [](INetwork& network) { return network.AddSwitchLayer(); });
}

bool LayerSupportHandle::IsSplitterSupported(Info x,
                                             const std::vector<std::reference_wrapper<TensorInfo>>& ys,
                                             const ViewsDescriptor& how, const Reason& why) const {
  Infos outputs;
  for (const TensorInfo& y : ys) outputs.push_back(&y);
  return ask({&x}, outputs, why, [&](INetwork& network) { return network.AddSplitterLayer(how); });
}

bool LayerSupportHandle::IsBatchNormalizationSupported(Info x, Info y, Info mean, Info variance, Info beta,
                                                       Info gamma, const BatchNormalizationDescriptor& how,
                                                       const Reason& why) const {
  return ask({&x}, {&y}, why, [&](INetwork& network) {
    Zeros zeros;
    return network.AddBatchNormalizationLayer(how, zeros(mean), zeros(variance), zeros(beta), zeros(gamma));
  });
}

bool LayerSupportHandle::IsTransposeConvolution2dSupported(Info x, Info y,
                                                           const TransposeConvolution2dDescriptor& how,
                                                           Info weights, const Optional<TensorInfo>& bias,
                                                           const Reason& why) const {
  return ask({&x}, {&y}, why, [&](INetwork& network) {
    Zeros zeros;
    return network.AddTransposeConvolution2dLayer(how, zeros(weights),
                                                  bias ? zeros(bias.value()) : Optional<ConstTensor>());
  });
}

bool LayerSupportHandle::IsDetectionPostProcessSupported(Info encodings, Info scores, Info anchors,
                                                         Info found_boxes, Info found_classes,
                                                         Info found_scores, Info found_count,
                                                         const DetectionPostProcessDescriptor& how,
                                                         const Reason& why) const {
  return ask({&encodings, &scores}, {&found_boxes, &found_classes, &found_scores, &found_count}, why,
             [&](INetwork& network) { return network.AddDetectionPostProcessLayer(how, Zeros()(anchors)); });
}

bool LayerSupportHandle::IsLstmSupported(Info x, Info hidden, Info cell, Info scratch, Info next_hidden,
                                         Info next_cell, Info y, const LstmDescriptor& how,
                                         const LstmInputParamsInfo& weights, const Reason& why) const {
  return ask({&x, &hidden, &cell}, {&scratch, &next_hidden, &next_cell, &y}, why,
             [&](INetwork& network) { return network.AddLstmLayer(how, Zeros().lstm(weights)); });
}

bool LayerSupportHandle::IsUnidirectionalSequenceLstmSupported(Info x, Info hidden, Info cell,
                                                               Info next_hidden, Info next_cell, Info y,
                                                               const LstmDescriptor& how,
                                                               const LstmInputParamsInfo& weights,
                                                               const Reason& why) const {
  return ask({&x, &hidden, &cell}, {&next_hidden, &next_cell, &y}, why, [&](INetwork& network) {
    return network.AddUnidirectionalSequenceLstmLayer(how, Zeros().lstm(weights));
  });
}

bool LayerSupportHandle::IsQLstmSupported(Info x, Info hidden, Info cell, Info next_hidden, Info next_cell,
                                          Info y, const QLstmDescriptor& how,
                                          const LstmInputParamsInfo& weights, const Reason& why) const {
  return ask({&x, &hidden, &cell}, {&next_hidden, &next_cell, &y}, why,
             [&](INetwork& network) { return network.AddQLstmLayer(how, Zeros().lstm(weights)); });
}

bool LayerSupportHandle::IsQuantizedLstmSupported(Info x, Info cell, Info hidden, Info next_cell, Info y,
                                                  const QuantizedLstmInputParamsInfo& weights,
                                                  const Reason& why) const {
  return ask({&x, &cell, &hidden}, {&next_cell, &y}, why, [&](INetwork& network) {
    return network.AddQuantizedLstmLayer(Zeros().gates<QuantizedLstmInputParams>(weights));
  });
}

}  // namespace armnn
