// The layers that files can hold, but that none of Arm NN's own backends runs.
#include "application.hpp"

void try_idle() {
  Net net;
  const TensorInfo x = floats({2});
  const auto finish_pair = [&](const char* name, IConnectableLayer* layer, const Slots& sources) {
    layer->GetOutputSlot(1).SetTensorInfo(x);
    net.finish(name, {Net::join(layer, sources, x), &layer->GetOutputSlot(1)});
  };
  net.finish("idle: Merge", net->AddMergeLayer("idler"), {net.input(x), net.input(x)}, x);
  finish_pair("idle: Switch", net->AddSwitchLayer("idler"), {net.input(x), net.input(x)});
  finish_pair("idle: StandIn", net->AddStandInLayer(StandInDescriptor(3, 2), "idler"),
              {net.input(x), net.input(x), net.input(x)});
}
