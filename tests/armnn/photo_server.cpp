// A library with the calls that Immich's ann.cpp makes, for tests/python/test_armnn_photo_server.py to drive
// through ctypes. Against Arm NN 20.08, which has no strategies and no opaque options, it takes older ways.
#include <fstream>
#include <mutex>

#include "armnn/Descriptors.hpp"
#include "armnn/INetwork.hpp"
#include "armnn/IRuntime.hpp"
#include "armnn/Types.hpp"
#include "armnn/Utils.hpp"
#include "armnn/Version.hpp"
#include "armnnDeserializer/IDeserializer.hpp"
#include "armnnSerializer/ISerializer.hpp"
#include "armnnTfLiteParser/ITfLiteParser.hpp"

#define IS_RECENT (ARMNN_MAJOR_VERSION >= 33)
#if IS_RECENT
#include "armnnOnnxParser/IOnnxParser.hpp"
#endif

using namespace armnn;

namespace {

struct Ports {
  std::vector<BindingPointInfo> inputs;
  std::vector<BindingPointInfo> outputs;
};

struct Server {
  Ports ports_of(NetworkId id) {
    const std::lock_guard<std::mutex> lock(mutex);
    return networks.at(id);
  }

  IRuntime* runtime = nullptr;
  std::mutex mutex;
  std::map<NetworkId, Ports> networks;
};

struct Wishes {
  const char* backend;
  bool allows_float16;
  bool saves;
  const char* cached_network;  // May be null.
};

bool ends_with(const std::string& text, const std::string& end) {
  return text.size() >= end.size() && text.compare(text.size() - end.size(), end.size(), end) == 0;
}

// The network outlives its parser.
INetworkPtr read_network(const char* path, Ports& ports) {
  if (ends_with(path, ".tflite"))
    return armnnTfLiteParser::ITfLiteParser::Create()->CreateNetworkFromBinaryFile(path);
#if IS_RECENT
  if (ends_with(path, ".onnx"))
    return armnnOnnxParser::IOnnxParser::Create()->CreateNetworkFromBinaryFile(path);
#endif
  std::ifstream file(path, std::ios::binary);
  const armnnDeserializer::IDeserializerPtr parser(armnnDeserializer::IDeserializer::CreateRaw(),
                                                   &armnnDeserializer::IDeserializer::Destroy);
  INetworkPtr network = parser->CreateNetworkFromBinary(file);
#if IS_RECENT
  IgnoreUnused(ports);
#else
  const auto image = parser->GetNetworkInputBindingInfo(0, "image");
  ports.inputs.emplace_back(image.m_BindingId, image.m_TensorInfo);
  for (const char* name : {"top", "bottom"}) {
    const auto output = parser->GetNetworkOutputBindingInfo(0, name);
    ports.outputs.emplace_back(output.m_BindingId, output.m_TensorInfo);
  }
#endif
  return network;
}

#if IS_RECENT
struct PortFinder : IStrategy {
  explicit PortFinder(Ports& found) : ports(found) {}

  void ExecuteStrategy(const IConnectableLayer* layer, const BaseDescriptor& descriptor,
                       const std::vector<ConstTensor>& constants, const char* name,
                       const LayerBindingId id) override {
    IgnoreUnused(descriptor, constants, name);
    if (layer->GetType() == LayerType::Output)
      ports.outputs.emplace_back(id, layer->GetInputSlot(0).GetTensorInfo());
    if (layer->GetType() != LayerType::Input) return;
    const TensorInfo& info = layer->GetOutputSlot(0).GetTensorInfo();
    ports.inputs.emplace_back(id, TensorInfo{info.GetShape(), info.GetDataType(), info.GetQuantizationScale(),
                                             info.GetQuantizationOffset(), true});
  }

  Ports& ports;
};

IOptimizedNetworkPtr optimize(const INetwork& network, const IDeviceSpec& device, const Wishes& wishes,
                              Ports& ports) {
  BackendOptions gpu("GpuAcc", {{"FastMathEnabled", true}});
  if (wishes.cached_network != nullptr) {
    gpu.AddOption({"CachedNetworkFilePath", wishes.cached_network});
    gpu.AddOption({"SaveCachedNetwork", wishes.saves});
  }
  OptimizerOptionsOpaque options;
  options.AddModelOption(gpu);
  options.AddModelOption(BackendOptions("ShapeInferenceMethod", {{"InferAndValidate", false}}));
  options.AddModelOption(BackendOptions("AllowExpandedDims", {{"AllowExpandedDims", false}}));
  options.SetShapeInferenceMethod(ShapeInferenceMethod::ValidateOnly);
  options.SetAllowExpandedDims(false);
  options.SetProfilingEnabled(false);
  options.SetDebugToFileEnabled(false);
  options.SetReduceFp32ToFp16(wishes.allows_float16);
  IOptimizedNetworkPtr optimized = Optimize(network, {BackendId(wishes.backend)}, device, options);
  PortFinder finder(ports);
  optimized->ExecuteStrategy(finder);
  return optimized;
}
#else
IOptimizedNetworkPtr optimize(const INetwork& network, const IDeviceSpec& device, const Wishes& wishes,
                              Ports&) {
  return Optimize(network, {BackendId(wishes.backend)}, device,
                  OptimizerOptions(wishes.allows_float16, false));
}
#endif

}  // namespace

extern "C" {

Server* start(const char* tuning_file) {
  ConfigureLogging(true, true, LogSeverity::Error);
  BackendOptions gpu{"GpuAcc", {{"MemoryOptimizerStrategy", "ConstantMemoryStrategy"}, {"TuningLevel", 1}}};
  gpu.AddOption({"TuningFile", tuning_file});
  IRuntime::CreationOptions creation;
  creation.m_BackendOptions.emplace_back(gpu);
  creation.m_ProfilingOptions.m_TimelineEnabled = creation.m_ProfilingOptions.m_EnableProfiling = false;
  auto* server = new Server;
  server->runtime = IRuntime::CreateRaw(creation);
  return server;
}

void stop(Server* server) {
  IRuntime::Destroy(server->runtime);
  delete server;
}

// Negative if it fails.
NetworkId load(Server* server, const char* path, const Wishes* wishes) try {
  Ports ports;
  const INetworkPtr network = read_network(path, ports);
  IOptimizedNetworkPtr optimized = optimize(*network, server->runtime->GetDeviceSpec(), *wishes, ports);
  const std::lock_guard<std::mutex> lock(server->mutex);
  NetworkId id = -1;
  if (server->runtime->LoadNetwork(id, std::move(optimized)) != Status::Success) return -1;
  server->networks[id] = ports;
  return id;
} catch (const Exception& error) {
  std::cerr << error.what() << "\n";
  return -1;
}

void unload(Server* server, NetworkId id) { server->runtime->UnloadNetwork(id); }

// Returns the rank, or 0 past the last tensor.
unsigned int shape(Server* server, NetworkId id, bool of_input, unsigned int index, unsigned int* sizes) {
  const Ports ports = server->ports_of(id);
  const std::vector<BindingPointInfo>& side = of_input ? ports.inputs : ports.outputs;
  if (index >= side.size()) return 0;
  const TensorShape found = side[index].second.GetShape();
  for (unsigned int axis = 0; axis < found.GetNumDimensions(); ++axis) sizes[axis] = found[axis];
  return found.GetNumDimensions();
}

// `memory` has the inputs and then the outputs. With a `profile_path`, the profiler's JSON is written there.
bool execute(Server* server, NetworkId id, void** memory, const char* profile_path) {
  const Ports ports = server->ports_of(id);
  InputTensors inputs;
  OutputTensors outputs;
  for (const BindingPointInfo& port : ports.inputs)
    inputs.emplace_back(port.first, ConstTensor(port.second, *memory++));
  for (const BindingPointInfo& port : ports.outputs)
    outputs.emplace_back(port.first, Tensor(port.second, *memory++));
  if (profile_path != nullptr) server->runtime->GetProfiler(id)->EnableProfiling(true);
  const Status status = server->runtime->EnqueueWorkload(id, inputs, outputs);
  if (profile_path != nullptr) {
    std::ofstream file(profile_path);
    server->runtime->GetProfiler(id)->Print(file);
  }
  return status == Status::Success;
}

// A convolution by filters of 16 x 3 x 3 x 3, a ReLU and an L2 normalisation, split into 4 rows and 6. Arm NN
// 20.08 reads a file with several outputs only if they are the slots of one layer.
bool write_model(const char* path, const float* filters) {
  const INetworkPtr network = INetwork::Create();
  const auto join = [](IConnectableLayer* from, IConnectableLayer* to, const TensorShape& shape) {
    from->GetOutputSlot(0).SetTensorInfo(TensorInfo(shape, DataType::Float32));
    from->GetOutputSlot(0).Connect(to->GetInputSlot(0));
    return to;
  };
  Convolution2dDescriptor window;
  window.m_DataLayout = DataLayout::NHWC;
  window.m_StrideX = window.m_StrideY = 1;
  TensorInfo info({16, 3, 3, 3}, DataType::Float32);
#if IS_RECENT
  info.SetConstant();
  IConnectableLayer* convolution = network->AddConvolution2dLayer(window);
  IOutputSlot& weights = network->AddConstantLayer(ConstTensor(info, filters))->GetOutputSlot(0);
  weights.SetTensorInfo(info);
  weights.Connect(convolution->GetInputSlot(1));
#else
  IConnectableLayer* convolution =
      network->AddConvolution2dLayer(window, ConstTensor(info, filters), EmptyOptional());
#endif
  ActivationDescriptor relu;
  relu.m_Function = ActivationFunction::ReLu;
  L2NormalizationDescriptor unit;
  unit.m_DataLayout = DataLayout::NHWC;
  join(network->AddInputLayer(5, "image"), convolution, {1, 12, 10, 3});
  ViewsDescriptor rows(2, 4);
  const TensorShape parts[] = {{1, 4, 8, 16}, {1, 6, 8, 16}};
  for (unsigned int axis = 0; axis < 4; ++axis) {
    for (unsigned int part = 0; part < 2; ++part) rows.SetViewSize(part, axis, parts[part][axis]);
  }
  rows.SetViewOriginCoord(1, 1, 4);
  IConnectableLayer* last = convolution;
  for (IConnectableLayer* next : {network->AddActivationLayer(relu), network->AddL2NormalizationLayer(unit),
                                  network->AddSplitterLayer(rows)}) {
    last = join(last, next, {1, 10, 8, 16});
  }
  join(last, network->AddOutputLayer(9, "top"), parts[0]);
  last->GetOutputSlot(1).SetTensorInfo(TensorInfo(parts[1], DataType::Float32));
  last->GetOutputSlot(1).Connect(network->AddOutputLayer(2, "bottom")->GetInputSlot(0));

  const armnnSerializer::ISerializerPtr serializer = armnnSerializer::ISerializer::Create();
  serializer->Serialize(*network);
  std::ofstream file(path, std::ios::binary);
  return serializer->SaveSerializedToStream(file);
}
}
