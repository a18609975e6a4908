// A network that a test builds by hand, and runs.
#pragma once

#include <gtest/gtest.h>

#include <armnn/ArmNN.hpp>

namespace armnn::by_hand {

using Floats = std::vector<float>;

inline TensorInfo floats(const TensorShape& shape) { return {shape, DataType::Float32, 0, 0, true}; }

inline void expect_contains(const std::string& text, const char* part) {
  EXPECT_NE(text.find(part), std::string::npos) << text << " lacks " << part;
}

template <class Thrown>
void expect_error(const char* part, const std::function<void()>& work) {
  std::string message = "nothing was thrown";
  try {
    work();
  } catch (const Thrown& error) {
    message = error.what();
  }
  expect_contains(message, part);
}

inline void expect_floats(const Floats& actual, const Floats& expected) { EXPECT_EQ(actual, expected); }

class ArmNN : public testing::Test {
 protected:
  ArmNN() { options.SetShapeInferenceMethod(ShapeInferenceMethod::InferAndValidate); }

  static IOutputSlot* join(IConnectableLayer* layer, const std::vector<IOutputSlot*>& sources) {
    for (unsigned int i = 0; i < sources.size(); ++i) sources[i]->Connect(layer->GetInputSlot(i));
    return &layer->GetOutputSlot(0);
  }

  IOutputSlot* input(const TensorInfo& info, const void* data) {
    const auto binding = static_cast<LayerBindingId>(inputs.size());
    inputs.emplace_back(binding, ConstTensor(info, data));
    IOutputSlot* slot = join(network->AddInputLayer(binding), {});
    slot->SetTensorInfo(info);
    return slot;
  }
  IOutputSlot* input(const TensorShape& shape, const Floats& values) {
    return input(floats(shape), kept.emplace_back(values).data());
  }
  IOutputSlot* constant(const TensorInfo& info, const void* data) {
    return join(network->AddConstantLayer(ConstTensor(info, data)), {});
  }
  IOutputSlot* constant(const TensorShape& shape, const Floats& values) {
    return constant(floats(shape), values.data());
  }

  // [1, 2] + [1, 2]
  IOutputSlot* sum() {
    IOutputSlot* x = input({2}, {1, 2});
    return join(network->AddElementwiseBinaryLayer(BinaryOperation::Add, "sum"), {x, x});
  }

  void load(IOutputSlot* result, const INetworkProperties& properties = {false, MemorySource::Undefined,
                                                                         MemorySource::Undefined, true}) {
    result->Connect(network->AddOutputLayer(0)->GetInputSlot(0));
    std::string error;
    const Status status = runtime->LoadNetwork(id,
                                               Optimize(*network, backends, runtime->GetDeviceSpec(), options,
                                                        Optional<std::vector<std::string>&>(messages)),
                                               error, properties);
    if (status != Status::Success) throw Exception(error);
  }

  // Runs the network, and starts another.
  template <class Element = float>
  std::vector<Element> run(IOutputSlot* result) {
    const InputTensors given = std::exchange(inputs, {});
    load(result);
    network = INetwork::Create();
    const TensorInfo info = runtime->GetOutputTensorInfo(id, 0);
    std::vector<Element> values(info.GetNumBytes() / sizeof(Element));
    runtime->EnqueueWorkload(id, given, {{0, Tensor(info, values.data())}});
    return values;
  }

  void expect_refusal(const char* part, IOutputSlot* result) {
    expect_error<Exception>(part, [&] { run(result); });
    network = INetwork::Create();
  }

  std::string profile() const {
    std::ostringstream text;
    runtime->GetProfiler(id)->Print(text);
    return text.str();
  }

  IRuntimePtr runtime = IRuntime::Create({});
  INetworkPtr network = INetwork::Create();
  std::vector<BackendId> backends{Compute::CpuAcc};
  OptimizerOptionsOpaque options;
  std::vector<std::string> messages;
  std::vector<Floats> kept;
  InputTensors inputs;
  NetworkId id = 0;
};

}  // namespace armnn::by_hand
