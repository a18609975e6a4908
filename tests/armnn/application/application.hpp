#pragma once

// What the application's parts share.

#include <armnn/ArmNN.hpp>

#include <deque>
#include <iostream>

// The calls that went after 20.08, such as those that give a layer its weights. A build may ask for them.
#if ARMNN_MAJOR_VERSION <= 22 && !defined(OLD_CALLS)
#define OLD_CALLS
#endif

// The API's versions in 23.08 and in 24.05.
#define SINCE_23_08 (ARMNN_MAJOR_VERSION >= 33)
#define SINCE_24_05 (ARMNN_MAJOR_VERSION * 100 + ARMNN_MINOR_VERSION >= 3301)

using namespace armnn;
using Bytes = std::vector<uint8_t>;
using Slots = std::vector<IOutputSlot*>;
using std::to_string;

extern IRuntime* runtime;
extern const char* backend;

std::string hexadecimal(const Bytes& bytes);
// Prints a line of the kind "tensor".
void print(const std::string& name, const TensorInfo& info, const Bytes& bytes);
void print_error(const std::string& name, const Exception& error);

template <class Element>
Bytes bytes_of(const std::vector<Element>& elements) {
  const auto* start = reinterpret_cast<const uint8_t*>(elements.data());
  return {start, start + elements.size() * sizeof(Element)};
}

inline TensorInfo floats(const TensorShape& shape) { return {shape, DataType::Float32}; }
inline TensorInfo integers(const TensorShape& shape) { return {shape, DataType::Signed32}; }
ConstTensor const_tensor(const TensorInfo& info, const Bytes& bytes);

// A network under construction, with its data. Its ports are named in0, in1, ... and out0, out1, ...
struct Net {
  // Real numbers lie between `low` and 4, and quantised ones fill their range. Each network gets the same.
  Bytes noise(const TensorInfo& info, float low = -4);

  IOutputSlot* input(const TensorInfo& info, Bytes bytes);
  IOutputSlot* input(const TensorInfo& info, float low = -4) { return input(info, noise(info, low)); }
  ConstTensor constant(const TensorInfo& info, Bytes bytes);
  ConstTensor constant(const TensorInfo& info, float low = -4) { return constant(info, noise(info, low)); }
  IOutputSlot* indices(const TensorShape& shape, const std::vector<int32_t>& values) {
    return input(integers(shape), bytes_of(values));
  }
  IOutputSlot* constant_layer(const ConstTensor& tensor);
  static IOutputSlot* join(IConnectableLayer* layer, const Slots& sources, const TensorInfo& result);

  void add_outputs(const Slots& results);
  void load(const OptimizerOptions& options = OptimizerOptions());
  void run(const std::string& name);
  // Loads, runs and unloads the network. A failure is printed as a line of the kind "error".
  void attempt(const std::string& name);

  // Prints the network as a file, attempts it, and starts another.
  void finish(const std::string& name, const Slots& results);
  void finish(const std::string& name, IConnectableLayer* layer, const Slots& sources,
              const TensorInfo& result) {
    finish(name, {join(layer, sources, result)});
  }

  INetwork* operator->() const { return network.get(); }

  INetworkPtr network = INetwork::Create();
  NetworkId id = 0;
  std::deque<Bytes> data;
  InputTensors inputs;
  std::vector<LayerBindingId> outputs;
  uint32_t random_state = 1;
};

// The tensors of one number format, and a network to try layers in.
struct Trial {
  // Quantised tensors reach about `reach` on either side of zero.
  TensorInfo info(const TensorShape& shape, float reach = 4) const {
    if (!IsQuantizedType(type)) return {shape, type};
    if (type == DataType::QSymmS16) return {shape, type, reach / 32768, 0};
    return {shape, type, reach / 128, type == DataType::QAsymmU8 ? 120 : -5};
  }
  TensorInfo image(unsigned int channels, unsigned int height, unsigned int width, float reach = 4) const {
    return info(layout == DataLayout::NHWC ? TensorShape{2, height, width, channels}
                                           : TensorShape{2, channels, height, width},
                reach);
  }
  TensorInfo images(unsigned int count, unsigned int channels, unsigned int height,
                    unsigned int width) const {
    TensorShape shape = image(channels, height, width).GetShape();
    shape[0] = count;
    return info(shape);
  }
  // The same shape and type, with another scale and offset if it has any.
  TensorInfo rescaled(TensorInfo other) const {
    if (!other.IsQuantized()) return other;
    other.SetQuantizationScale(other.GetQuantizationScale() * 1.5F);
    if (type != DataType::QSymmS16) other.SetQuantizationOffset(other.GetQuantizationOffset() + 7);
    return other;
  }
  TensorInfo bias(unsigned int count) const {
    if (!IsQuantizedType(type)) return info({count});
    const float scale = info({1}).GetQuantizationScale();
    return {{count}, DataType::Signed32, scale * scale, 0};
  }
  void finish(const std::string& name, IConnectableLayer* layer, const Slots& sources,
              const TensorInfo& result) {
    net.finish(label(name), layer, sources, result);
  }
  // For a layer with one input, of noise.
  void apply(const std::string& name, IConnectableLayer* layer, const TensorInfo& x,
             const TensorInfo& result) {
    finish(name, layer, {net.input(x)}, result);
  }
  std::string label(const std::string& name) const {
    return name + " " + GetDataTypeName(type) + " " + GetDataLayoutName(layout);
  }

  DataType type;
  DataLayout layout;
  Net net{};
};

using Trials = std::initializer_list<void (*)(Trial&)>;
// In each number format: `images` in both layouts, and `others` once.
void try_in_each_type(Trials images, Trials others);

// The families of trials, each in the file of its name.
void try_arithmetic();
void try_detection();
void try_idle();
void try_indexing();
void try_later();
void try_movement();
void try_newest();
void try_normalizations();
void try_products();
void try_recurrent();
void try_resampling();
void try_traps();

// The other tasks.
std::string serialized(const INetwork& network);
void print_file(const std::string& name, const Net& net);
void run_files(std::istream& lines);
void try_runtime();
void convert_model(const char* path, const char* target);
void run_model(const char* path, const std::vector<std::string>& files);
