// The layers that files can hold, but that CpuRef doesn't run.
#include "application.hpp"

namespace {

// CpuAcc and GpuAcc do run this one.
void try_quantized_lstm() {
  Net net;
  QuantizedLstmInputParams p;
  std::deque<ConstTensor> held;
  const auto fill = [&](const TensorInfo& info, std::initializer_list<const ConstTensor**> members) {
    for (const ConstTensor** member : members) *member = &*held.insert(held.end(), net.constant(info));
  };
  fill({{4, 3}, DataType::QAsymmU8, 1.0F / 128, 130}, {&p.m_InputToInputWeights, &p.m_InputToForgetWeights,
                                                       &p.m_InputToCellWeights, &p.m_InputToOutputWeights});
  fill({{4, 4}, DataType::QAsymmU8, 1.0F / 128, 130},
       {&p.m_RecurrentToInputWeights, &p.m_RecurrentToForgetWeights, &p.m_RecurrentToCellWeights,
        &p.m_RecurrentToOutputWeights});
  fill({{4}, DataType::Signed32, 1.0F / 128 / 128, 0},
       {&p.m_InputGateBias, &p.m_ForgetGateBias, &p.m_CellBias, &p.m_OutputGateBias});
  const TensorInfo cell({2, 4}, DataType::QSymmS16, 1.0F / 2048, 0);
  const TensorInfo output({2, 4}, DataType::QAsymmU8, 1.0F / 128, 128);
  IConnectableLayer* layer = net->AddQuantizedLstmLayer(p);
  layer->GetOutputSlot(1).SetTensorInfo(output);
  const Slots sources{net.input({{2, 3}, DataType::QAsymmU8, 1.0F / 128, 128}), net.input(cell),
                      net.input(output)};
  net.finish("idle: QuantizedLstm", {Net::join(layer, sources, cell), &layer->GetOutputSlot(1)});
}

}  // namespace

void try_idle() {
  try_quantized_lstm();
  Net net;
  const TensorInfo x = floats({2});
  const auto finish_pair = [&](const char* name, IConnectableLayer* layer, const Slots& sources) {
    layer->GetOutputSlot(1).SetTensorInfo(x);
    net.finish(name, {Net::join(layer, sources, x), &layer->GetOutputSlot(1)});
  };
  // No backend of Arm NN's runs these.
  net.finish("idle: Merge", net->AddMergeLayer("idler"), {net.input(x), net.input(x)}, x);
  finish_pair("idle: Switch", net->AddSwitchLayer("idler"), {net.input(x), net.input(x)});
  finish_pair("idle: StandIn", net->AddStandInLayer(StandInDescriptor(3, 2), "idler"),
              {net.input(x), net.input(x), net.input(x)});
}
