// TFLite files.
#include <armnnTfLiteParser/ITfLiteParser.hpp>

#include <fstream>

#include "application.hpp"

void convert_model(const char* path, const char* target) {
  const auto parser = armnnTfLiteParser::ITfLiteParser::Create();
  const std::string file = serialized(*parser->CreateNetworkFromBinaryFile(path));
  std::ofstream(target, std::ios::binary) << file;
}

void run_model(const char* path, const std::vector<std::string>& files) {
  const auto parser = armnnTfLiteParser::ITfLiteParser::Create();
  const INetworkPtr network = parser->CreateNetworkFromBinaryFile(path);
  IOptimizedNetworkPtr optimized = Optimize(*network, {backend}, runtime->GetDeviceSpec());
  NetworkId id = 0;
  if (!optimized || runtime->LoadNetwork(id, std::move(optimized)) != Status::Success)
    throw Exception("the model can't be loaded");

  std::deque<Bytes> buffers;
  InputTensors inputs;
  for (const std::string& name : parser->GetSubgraphInputTensorNames(0)) {
    const armnnTfLiteParser::BindingPointInfo binding = parser->GetNetworkInputBindingInfo(0, name);
    std::ifstream file(files.at(inputs.size()), std::ios::binary);
    buffers.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
    inputs.emplace_back(binding.first, const_tensor(binding.second, buffers.back()));
    print("input " + name, binding.second, {});
  }
  const std::vector<std::string> names = parser->GetSubgraphOutputTensorNames(0);
  OutputTensors outputs;
  for (const std::string& name : names) {
    const LayerBindingId binding = parser->GetNetworkOutputBindingInfo(0, name).first;
    const TensorInfo info = runtime->GetOutputTensorInfo(id, binding);
    buffers.emplace_back(info.GetNumBytes());
    outputs.emplace_back(binding, Tensor(info, buffers.back().data()));
  }
  if (runtime->EnqueueWorkload(id, inputs, outputs) != Status::Success) throw Exception("the run failed");
  for (size_t i = 0; i < names.size(); ++i)
    print(names[i], outputs[i].second.GetInfo(), buffers[inputs.size() + i]);
}
