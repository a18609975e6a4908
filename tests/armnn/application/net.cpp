// Building, running and printing networks.
#include "application.hpp"

std::string hexadecimal(const Bytes& bytes) {
  std::string digits(2 * bytes.size(), '0');
  for (size_t i = 0; i < digits.size(); ++i)
    digits[i] = "0123456789abcdef"[bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
  return digits;
}

void print(const std::string& name, const TensorInfo& info, const Bytes& bytes) {
  std::cout << "tensor\t" << name << '\t' << GetDataTypeName(info.GetDataType()) << '\t';
  if (info.GetShape().GetDimensionality() != Dimensionality::Scalar) std::cout << info.GetShape();
  std::cout << '\t';
  if (info.IsQuantized()) std::cout << info.GetQuantizationScale() << ' ' << info.GetQuantizationOffset();
  std::cout << '\t' << hexadecimal(bytes) << '\n' << std::flush;  // Arm NN may abort in the next trial.
}

ConstTensor const_tensor(const TensorInfo& info, const Bytes& bytes) {
#if ARMNN_MAJOR_VERSION > 22
  TensorInfo fixed = info;
  fixed.SetConstant();
  return {fixed, bytes};
#else
  return {info, bytes};
#endif
}

Bytes Net::noise(const TensorInfo& info, float low) {
  Bytes bytes;
  for (unsigned int i = 0; i < info.GetNumElements(); ++i) {
    const uint32_t state = random_state = random_state * 1664525 + 1013904223;
    const float unit = static_cast<float>(state >> 8) / (1 << 24);
    Bytes element = bytes_of<float>({low + unit * (4 - low)});
    if (info.GetDataType() == DataType::Signed32)
      element = bytes_of<int32_t>({static_cast<int>(state >> 20) - 2048});
    if (info.GetDataType() == DataType::Float16)
      element =
          bytes_of<uint16_t>({static_cast<uint16_t>((state >> 16 & (low < 0 ? 0x8fff : 0xfff)) | 0x3000)});
    if (info.GetDataType() == DataType::Boolean) element = {static_cast<uint8_t>(state >> 31)};
    if (info.IsQuantized()) element = bytes_of<uint32_t>({state >> 16});
    bytes.insert(bytes.end(), element.begin(), element.begin() + GetDataTypeSize(info.GetDataType()));
  }
  return bytes;
}

IOutputSlot* Net::input(const TensorInfo& info, Bytes bytes) {
  const auto binding = static_cast<LayerBindingId>(inputs.size());
  inputs.emplace_back(binding, constant(info, std::move(bytes)));
  return join(network->AddInputLayer(binding, ("in" + to_string(binding)).c_str()), {}, info);
}

ConstTensor Net::constant(const TensorInfo& info, Bytes bytes) {
  data.push_back(std::move(bytes));
  return const_tensor(info, data.back());
}

IOutputSlot* Net::constant_layer(const ConstTensor& tensor) {
  return join(network->AddConstantLayer(tensor), {}, tensor.GetInfo());
}

IOutputSlot* Net::join(IConnectableLayer* layer, const Slots& sources, const TensorInfo& result) {
  for (unsigned int i = 0; i < sources.size(); ++i) sources[i]->Connect(layer->GetInputSlot(i));
  layer->GetOutputSlot(0).SetTensorInfo(result);
  return &layer->GetOutputSlot(0);
}

void Net::add_outputs(const Slots& results) {
  for (IOutputSlot* result : results) {
    const auto binding = static_cast<LayerBindingId>(outputs.size());
    outputs.push_back(binding);
    result->Connect(network->AddOutputLayer(binding, ("out" + to_string(binding)).c_str())->GetInputSlot(0));
  }
}

void Net::load(const OptimizerOptions& options) {
  std::vector<std::string> messages;
  IOptimizedNetworkPtr optimized = Optimize(*network, {backend}, runtime->GetDeviceSpec(), options,
                                            Optional<std::vector<std::string>&>(messages));
  if (!optimized) throw Exception(messages.empty() ? "the network can't be optimised" : messages[0]);
  std::string error;
  if (runtime->LoadNetwork(id, std::move(optimized), error) != Status::Success) throw Exception(error);
}

void Net::run(const std::string& name) {
  std::deque<Bytes> buffers;
  OutputTensors tensors;
  for (const LayerBindingId binding : outputs) {
    const TensorInfo info = runtime->GetOutputTensorInfo(id, binding);
    buffers.emplace_back(info.GetNumBytes());
    tensors.emplace_back(binding, Tensor(info, buffers.back().data()));
  }
  if (runtime->EnqueueWorkload(id, inputs, tensors) != Status::Success) throw Exception("the run failed");
  for (size_t i = 0; i < tensors.size(); ++i)
    print(name + (i > 0 ? " output " + to_string(i) : ""), tensors[i].second.GetInfo(), buffers[i]);
}

void print_error(const std::string& name, const Exception& error) {
  std::string message = error.what();
  for (char& letter : message) letter = letter < ' ' ? ' ' : letter;
  std::cout << "error\t" << name << '\t' << message << '\n' << std::flush;
}

void Net::attempt(const std::string& name) try {
  load();
  run(name);
  runtime->UnloadNetwork(id);
} catch (const Exception& error) {
  print_error(name, error);
}

void Net::finish(const std::string& name, const Slots& results) {
  add_outputs(results);
  print_file(name, *this);
  attempt(name);
  *this = Net();
}

void try_in_each_type(Trials images, Trials others) {
  for (const DataType type :
       {DataType::Float32, DataType::Float16, DataType::QAsymmU8, DataType::QAsymmS8, DataType::QSymmS16}) {
    for (const DataLayout layout : {DataLayout::NCHW, DataLayout::NHWC}) {
      Trial trial{type, layout};
      for (const auto attempt : images) attempt(trial);
    }
    Trial trial{type, DataLayout::NCHW};
    for (const auto attempt : others) attempt(trial);
  }
}
