// An application for Arm NN 20.08, with no line that is Marquet's own.
//
//   application BACKEND layers                  runs networks built by hand
//   application BACKEND runtime                 tries the rest of the runtime
//   application BACKEND model FILE [INPUT...]   runs a TFLite model on files of raw bytes
//
// Each result is a line of tab-separated fields.
#include <armnn/ArmNN.hpp>
#include <armnn/BackendRegistry.hpp>
#include <armnn/Logging.hpp>
#include <armnn/backends/ITensorHandle.hpp>
#include <armnn/utility/Timer.hpp>
#include <armnnTfLiteParser/ITfLiteParser.hpp>
#include <armnnUtils/DataLayoutIndexed.hpp>
#include <armnnUtils/FloatingPointConverter.hpp>
#include <armnnUtils/Permute.hpp>
#include <armnnUtils/Transpose.hpp>

#include <deque>
#include <fstream>

namespace {

using namespace armnn;
using Bytes = std::vector<uint8_t>;
using Slots = std::vector<IOutputSlot*>;
using std::to_string;

IRuntime* runtime = nullptr;
const char* backend = nullptr;

void print(const std::string& name, const TensorInfo& info, const Bytes& bytes) {
  std::cout << "tensor\t" << name << '\t' << GetDataTypeName(info.GetDataType()) << '\t' << info.GetShape()
            << '\t';
  if (info.IsQuantized()) std::cout << info.GetQuantizationScale() << ' ' << info.GetQuantizationOffset();
  std::string digits;
  for (const uint8_t byte : bytes) digits += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  std::cout << '\t' << digits << '\n';
}

template <class Value>
void report(const std::string& name, const Value& value) {
  std::cout << "fact\t" << name << '\t' << value << '\n';
}

template <class Element>
Bytes bytes_of(const std::vector<Element>& elements) {
  const auto* start = reinterpret_cast<const uint8_t*>(elements.data());
  return {start, start + elements.size() * sizeof(Element)};
}

// Real numbers lie between `low` and 4, and 8-bit ones fill their range.
Bytes noise(const TensorInfo& info, float low) {
  static uint32_t state = 1;
  Bytes bytes;
  for (unsigned int i = 0; i < info.GetNumElements(); ++i) {
    state = state * 1664525 + 1013904223;
    const float unit = static_cast<float>(state >> 8) / (1 << 24);
    Bytes element = bytes_of<float>({low + unit * (4 - low)});
    if (info.GetDataType() == DataType::Signed32)
      element = bytes_of<int32_t>({static_cast<int>(state >> 20) - 2048});
    if (info.GetDataType() == DataType::Float16)
      element = bytes_of<uint16_t>({static_cast<uint16_t>((state >> 16 & 0x8fff) | 0x3000)});
    if (info.IsQuantized()) element = bytes_of<uint32_t>({state >> 16});
    bytes.insert(bytes.end(), element.begin(), element.begin() + GetDataTypeSize(info.GetDataType()));
  }
  return bytes;
}

TensorInfo floats(const TensorShape& shape) { return {shape, DataType::Float32}; }

// A network under construction, with its data.
struct Net {
  IOutputSlot* input(const TensorInfo& info, Bytes bytes) {
    const auto id = static_cast<LayerBindingId>(inputs.size());
    data.push_back(std::move(bytes));
    inputs.emplace_back(id, ConstTensor(info, data.back().data()));
    return join(network->AddInputLayer(id), {}, info);
  }
  IOutputSlot* input(const TensorInfo& info, float low = -4) { return input(info, noise(info, low)); }

  ConstTensor constant(const TensorInfo& info, float low = -4) {
    data.push_back(noise(info, low));
    return {info, data.back().data()};
  }

  static IOutputSlot* join(IConnectableLayer* layer, const Slots& sources, const TensorInfo& result) {
    for (unsigned int i = 0; i < sources.size(); ++i) sources[i]->Connect(layer->GetInputSlot(i));
    layer->GetOutputSlot(0).SetTensorInfo(result);
    return &layer->GetOutputSlot(0);
  }

  void load(const Slots& results, const OptimizerOptions& options = OptimizerOptions()) {
    for (IOutputSlot* result : results)
      result->Connect(network->AddOutputLayer(output_count++)->GetInputSlot(0));
    IOptimizedNetworkPtr optimized = Optimize(*network, {backend}, runtime->GetDeviceSpec(), options);
    if (!optimized) throw Exception("the network can't be optimised");
    std::string error;
    if (runtime->LoadNetwork(id, std::move(optimized), error) != Status::Success) throw Exception(error);
  }

  void run(const std::string& name) {
    std::vector<Bytes> buffers(output_count);
    OutputTensors outputs;
    for (LayerBindingId i = 0; i < output_count; ++i) {
      const TensorInfo info = runtime->GetOutputTensorInfo(id, i);
      buffers[i].resize(info.GetNumBytes());
      outputs.emplace_back(i, Tensor(info, buffers[i].data()));
    }
    if (runtime->EnqueueWorkload(id, inputs, outputs) != Status::Success) throw Exception(name + " failed");
    for (LayerBindingId i = 0; i < output_count; ++i) {
      print(name + (i > 0 ? " output " + to_string(i) : ""), outputs[i].second.GetInfo(), buffers[i]);
    }
  }

  // Runs the network, and starts another.
  void finish(const std::string& name, const Slots& results) try {
    load(results);
    run(name);
    runtime->UnloadNetwork(id);
    *this = Net();
  } catch (const Exception& error) {
    throw Exception(name + ": " + error.what());
  }
  void finish(const std::string& name, IConnectableLayer* layer, const Slots& sources,
              const TensorInfo& result) {
    finish(name, {join(layer, sources, result)});
  }

  INetwork* operator->() const { return network.get(); }

  INetworkPtr network = INetwork::Create();
  NetworkId id = 0;
  std::deque<Bytes> data;
  InputTensors inputs;
  LayerBindingId output_count = 0;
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
  ConstTensor bias(unsigned int count) {
    if (!IsQuantizedType(type)) return net.constant(info({count}));
    const float scale = info({1}).GetQuantizationScale();
    return net.constant({{count}, DataType::Signed32, scale * scale, 0});
  }
  void finish(const std::string& name, IConnectableLayer* layer, const Slots& sources,
              const TensorInfo& result) {
    net.finish(label(name), layer, sources, result);
  }
  std::string label(const std::string& name) const {
    return name + " " + GetDataTypeName(type) + " " + GetDataLayoutName(layout);
  }

  DataType type;
  DataLayout layout;
  Net net{};
};

void try_activations(Trial& t) {
  const TensorInfo x = t.info({3, 17});
  for (int i = 0; i <= static_cast<int>(ActivationFunction::HardSwish); ++i) {
    ActivationDescriptor how;
    how.m_Function = static_cast<ActivationFunction>(i);
    how.m_A = 1.5F;
    how.m_B = -0.75F;
    if (how.m_Function == ActivationFunction::Sqrt && x.GetDataType() != DataType::Float32) continue;
    t.finish("activation " + to_string(i), t.net->AddActivationLayer(how),
             {t.net.input(x, how.m_Function == ActivationFunction::Sqrt ? 0 : -4)}, t.info({3, 17}, 6));
  }
}

void try_elementwise(Trial& t) {
  using Adder = IConnectableLayer* (INetwork::*)(const char*);
  const std::pair<const char*, Adder> kinds[] = {{"add", &INetwork::AddAdditionLayer},
                                                 {"subtract", &INetwork::AddSubtractionLayer},
                                                 {"multiply", &INetwork::AddMultiplicationLayer},
                                                 {"maximum", &INetwork::AddMaximumLayer},
                                                 {"minimum", &INetwork::AddMinimumLayer},
                                                 {"prelu", &INetwork::AddPreluLayer}};
  for (const auto& kind : kinds) {
    t.finish(kind.first, (*t.net.network.*kind.second)("layer"),
             {t.net.input(t.info({2, 3, 4, 5})), t.net.input(t.info({1, 3, 1, 5}))}, t.info({2, 3, 4, 5}, 8));
  }
  const TensorInfo x = t.info({2, 9});
  t.finish("constant", t.net->AddAdditionLayer(),
           {t.net.input(x), Net::join(t.net->AddConstantLayer(t.net.constant(x)), {}, x)}, t.info({2, 9}, 8));
}

// Those with a limited domain or with jumps.
void try_float_functions(Trial& t) {
  const TensorInfo x = floats({2, 9});
  for (int i = 0; i <= static_cast<int>(UnaryOperation::Neg); ++i) {
    t.finish("unary " + to_string(i), t.net->AddElementwiseUnaryLayer(static_cast<UnaryOperation>(i)),
             {t.net.input(x, i == 0 ? -4 : 0.5F)}, x);
  }
  const TensorInfo three = floats({3});
  for (int i = 0; i <= static_cast<int>(ComparisonOperation::NotEqual); ++i) {
    t.finish("comparison " + to_string(i), t.net->AddComparisonLayer(static_cast<ComparisonOperation>(i)),
             {t.net.input(three, bytes_of<float>({1, 2, 3})), t.net.input(three, bytes_of<float>({2, 2, 2}))},
             {{3}, DataType::Boolean});
  }
  t.finish("divide", t.net->AddDivisionLayer(), {t.net.input(x), t.net.input(floats({2, 1}), 1)}, x);
  t.finish("floor", t.net->AddFloorLayer(), {t.net.input(x)}, x);
  t.finish("log softmax", t.net->AddLogSoftmaxLayer(LogSoftmaxDescriptor()), {t.net.input(x)}, x);
}

// Takes 9x8 to 4x8.
template <class Descriptor>
Descriptor uneven_window(DataLayout layout) {
  Descriptor how;
  how.m_PadTop = 1;
  how.m_PadLeft = 2;
  how.m_StrideY = 2;
  how.m_StrideX = 1;
  how.m_DilationX = 2;
  how.m_BiasEnabled = true;
  how.m_DataLayout = layout;
  return how;
}

void try_convolutions(Trial& t) {
  auto how = uneven_window<Convolution2dDescriptor>(t.layout);
  const TensorShape filters =
      t.layout == DataLayout::NHWC ? TensorShape{5, 3, 2, 4} : TensorShape{5, 4, 3, 2};
  const TensorInfo x = t.image(4, 9, 8);
  const TensorInfo y = t.image(5, 4, 8, 80);
  const auto convolve = [&](const char* name, const TensorInfo& weights, const Optional<ConstTensor>& bias) {
    how.m_BiasEnabled = bias.has_value();
    IConnectableLayer* layer = t.net->AddConvolution2dLayer(how, t.net.constant(weights), bias);
    t.finish(name, layer, {t.net.input(x)}, y);
  };
  convolve("convolution", t.info(filters), t.bias(5));
  convolve("convolution without bias", t.info(filters), EmptyOptional());
  if (IsQuantized8BitType(t.type)) {
    std::vector<float> scales{0.03F, 0.01F, 0.02F, 0.025F, 0.015F};
    const TensorInfo weights(filters, DataType::QSymmS8, scales, 0);
    for (float& scale : scales) scale *= x.GetQuantizationScale();
    convolve("convolution per channel", weights, t.net.constant({{5}, DataType::Signed32, scales, 0}));
  }
  for (const unsigned int multiplier : {1, 3}) {
    const ConstTensor weights = t.net.constant(t.info({multiplier, 4, 3, 2}));
    IConnectableLayer* layer =
        t.net->AddDepthwiseConvolution2dLayer(uneven_window<DepthwiseConvolution2dDescriptor>(t.layout),
                                              weights, Optional<ConstTensor>(t.bias(4 * multiplier)));
    t.finish("depthwise times " + to_string(multiplier), layer, {t.net.input(x)},
             t.image(4 * multiplier, 4, 8, 40));
  }
}

void try_fully_connected(Trial& t) {
  for (const bool transposed : {false, true}) {
    FullyConnectedDescriptor how;
    how.m_TransposeWeightMatrix = how.m_BiasEnabled = transposed;
    const ConstTensor weights = t.net.constant(t.info(transposed ? TensorShape{7, 24} : TensorShape{24, 7}));
    IConnectableLayer* layer = t.net->AddFullyConnectedLayer(
        how, weights, transposed ? Optional<ConstTensor>(t.bias(7)) : EmptyOptional());
    t.finish(transposed ? "fully connected transposed" : "fully connected", layer,
             {t.net.input(t.info({3, 2, 3, 4}))}, t.info({3, 7}, 80));
  }
}

void try_pools(Trial& t) {
  for (int i = 0; i < 12; ++i) {
    Pooling2dDescriptor how;
    how.m_PoolType = static_cast<PoolingAlgorithm>(i / 4);
    how.m_PaddingMethod = static_cast<PaddingMethod>(i / 2 % 2);
    how.m_OutputShapeRounding = static_cast<OutputShapeRounding>(i % 2);
    how.m_PoolHeight = 3;
    how.m_PoolWidth = how.m_StrideX = how.m_StrideY = 2;
    how.m_PadTop = how.m_PadBottom = how.m_PadLeft = 1;
    how.m_DataLayout = t.layout;
    t.finish("pool " + to_string(i), t.net->AddPooling2dLayer(how), {t.net.input(t.image(3, 8, 6))},
             t.image(3, 4 + i % 2, 3 + i % 2));
  }
}

void try_resizes(Trial& t) {
  for (int i = 0; i < 6; ++i) {
    ResizeDescriptor how;
    how.m_Method = static_cast<ResizeMethod>(i / 3);
    how.m_AlignCorners = i % 3 == 1;
    how.m_HalfPixelCenters = i % 3 == 2;
    how.m_TargetHeight = 7;
    how.m_TargetWidth = 4;
    how.m_DataLayout = t.layout;
    t.finish("resize " + to_string(i), t.net->AddResizeLayer(how), {t.net.input(t.image(3, 3, 9))},
             t.image(3, 7, 4));
  }
}

void try_batch_normalization(Trial& t) {
  BatchNormalizationDescriptor how;
  how.m_Eps = 0.25F;
  how.m_DataLayout = t.layout;
  const TensorInfo each = t.info({3});
  const ConstTensor mean = t.net.constant(each);
  const ConstTensor beta = t.net.constant(each);
  const ConstTensor gamma = t.net.constant(each);
  // These bytes are a positive number in every format.
  const Bytes positive(each.GetNumBytes(), t.type == DataType::QAsymmU8 ? 200 : 64);
  t.finish("batch normalisation",
           t.net->AddBatchNormalizationLayer(how, mean, ConstTensor(each, positive), beta, gamma),
           {t.net.input(t.image(3, 4, 5))}, t.image(3, 4, 5, 16));
}

void try_reductions(Trial& t) {
  const TensorInfo x = t.info({2, 3, 4, 5});
  for (const int axis : {-1, 1}) {
    SoftmaxDescriptor how;
    how.m_Axis = axis;
    how.m_Beta = axis == 1 ? 0.5F : 1;
    t.finish("softmax " + to_string(axis), t.net->AddSoftmaxLayer(how), {t.net.input(x)},
             t.info(x.GetShape(), 1));
  }
  t.finish("mean", t.net->AddMeanLayer(MeanDescriptor({1, 3}, false)), {t.net.input(x)}, t.info({2, 4}, 2));
  t.finish("mean kept", t.net->AddMeanLayer(MeanDescriptor({2}, true)), {t.net.input(x)},
           t.info({2, 3, 1, 5}));
  t.finish("mean of all", t.net->AddMeanLayer(MeanDescriptor()), {t.net.input(x)}, t.info({1}));
}

void try_movements(Trial& t) {
  const TensorInfo x = t.info({2, 3, 4, 5});
  t.finish("reshape", t.net->AddReshapeLayer(ReshapeDescriptor({6, 20})), {t.net.input(x)}, t.info({6, 20}));
  t.finish("transpose", t.net->AddTransposeLayer(TransposeDescriptor({0, 2, 3, 1})), {t.net.input(x)},
           t.info({2, 4, 5, 3}));
  t.finish("permute", t.net->AddPermuteLayer(PermuteDescriptor({0, 2, 3, 1})), {t.net.input(x)},
           t.info({2, 5, 3, 4}));
  t.finish("pad", t.net->AddPadLayer(PadDescriptor({{0, 0}, {1, 0}, {0, 2}, {1, 1}}, 3)), {t.net.input(x)},
           t.info({2, 4, 6, 7}));

  ViewsDescriptor views(2, 4);
  for (unsigned int axis = 0; axis < 4; ++axis) {
    views.SetViewSize(0, axis, axis == 2 ? 1 : x.GetShape()[axis]);
    views.SetViewSize(1, axis, axis == 2 ? 3 : x.GetShape()[axis]);
  }
  views.SetViewOriginCoord(1, 2, 1);
  IConnectableLayer* splitter = t.net->AddSplitterLayer(views);
  splitter->GetOutputSlot(1).SetTensorInfo(t.info({2, 3, 3, 5}));
  t.net.finish(t.label("splitter"),
               {Net::join(splitter, {t.net.input(x)}, t.info({2, 3, 1, 5})), &splitter->GetOutputSlot(1)});

  for (unsigned int axis = 0; axis < 4; ++axis) {
    std::vector<TensorShape> shapes(2, x.GetShape());
    TensorShape whole = x.GetShape();
    whole[axis] += shapes[1][axis] = 2;
    t.finish("concat " + to_string(axis),
             t.net->AddConcatLayer(CreateDescriptorForConcatenation(shapes.begin(), shapes.end(), axis)),
             {t.net.input(x), t.net.input(t.info(shapes[1], 2))}, t.info(whole));
  }
}

void try_conversions(Trial& t) {
  const TensorShape shape{3, 11};
  t.finish("quantise", t.net->AddQuantizeLayer(), {t.net.input(floats(shape))}, t.info(shape, 3));
  t.finish("requantise", t.net->AddQuantizeLayer(), {t.net.input(t.info(shape))}, t.info(shape, 5));
  t.finish("dequantise", t.net->AddDequantizeLayer(), {t.net.input(t.info(shape))}, floats(shape));
}

// Graphs that engines have got wrong, on numbers whose results are known.
void try_traps() {
  Net net;
  const TensorInfo pair = floats({2});
  IOutputSlot* x = net.input(pair, bytes_of<float>({-1, 2}));
  net.finish("trap: input as output",
             {x, Net::join(net->AddActivationLayer(ActivationFunction::ReLu), {x}, pair)});

  const Bytes values = bytes_of<float>({-1, 2});
  IOutputSlot* fixed = Net::join(net->AddConstantLayer(ConstTensor(pair, values)), {}, pair);
  net.finish("trap: constant as output",
             {fixed, Net::join(net->AddAdditionLayer(), {fixed, net.input(pair, values)}, pair)});

  const TensorInfo row = floats({1, 1, 1, 2});
  Convolution2dDescriptor pointwise;
  pointwise.m_StrideX = pointwise.m_StrideY = 1;
  const Bytes three = bytes_of<float>({3});
  x = Net::join(
      net->AddConvolution2dLayer(pointwise, ConstTensor(floats({1, 1, 1, 1}), three), EmptyOptional()),
      {net.input(row, values)}, row);
  net.finish("trap: before and after ReLu",
             {x, Net::join(net->AddActivationLayer(ActivationFunction::ReLu), {x}, row)});

  net.finish("trap: greater than a scalar", net->AddComparisonLayer(ComparisonOperation::Greater),
             {net.input(row, values), net.input(floats({1, 1, 1, 1}), bytes_of<float>({0}))},
             {row.GetShape(), DataType::Boolean});

  for (int i = 0; i < 3; ++i) {
    ResizeDescriptor resize;
    resize.m_Method = ResizeMethod::Bilinear;
    resize.m_AlignCorners = i == 0;
    resize.m_HalfPixelCenters = i == 1;
    resize.m_TargetHeight = 1;
    resize.m_TargetWidth = 4;
    net.finish("trap: resize " + to_string(i), net->AddResizeLayer(resize),
               {net.input(row, bytes_of<float>({0, 3}))}, floats({1, 1, 1, 4}));
  }

  ResizeDescriptor nearest;
  nearest.m_Method = ResizeMethod::NearestNeighbor;
  nearest.m_HalfPixelCenters = true;
  nearest.m_TargetHeight = 1;
  nearest.m_TargetWidth = 2;
  net.finish("trap: nearest by centres", net->AddResizeLayer(nearest),
             {net.input(floats({1, 1, 1, 3}), bytes_of<float>({1, 2, 3}))}, row);

  Pooling2dDescriptor average;
  average.m_PoolType = PoolingAlgorithm::Average;
  average.m_PaddingMethod = PaddingMethod::IgnoreValue;
  average.m_OutputShapeRounding = OutputShapeRounding::Ceiling;
  average.m_PoolWidth = average.m_StrideX = 2;
  average.m_PoolHeight = average.m_StrideY = 1;
  net.finish("trap: average past the end", net->AddPooling2dLayer(average),
             {net.input(floats({1, 1, 1, 5}), bytes_of<float>({1, 2, 3, 4, 5}))}, floats({1, 1, 1, 3}));

  x = net.input(floats({1, 1, 2, 2}), bytes_of<float>({-1, -1, -1, -1}));
  x = Net::join(net->AddPadLayer(PadDescriptor({{0, 0}, {0, 0}, {1, 1}, {1, 1}})), {x}, floats({1, 1, 4, 4}));
  Pooling2dDescriptor pool;
  pool.m_PoolWidth = pool.m_PoolHeight = pool.m_StrideX = pool.m_StrideY = 2;
  net.finish("trap: pad and pool", net->AddPooling2dLayer(pool), {x}, floats({1, 1, 2, 2}));

  OriginsDescriptor origins(2, 1);
  origins.SetConcatAxis(0);
  origins.SetViewOriginCoord(1, 0, 1);
  net.finish("trap: unequal scales", net->AddConcatLayer(origins),
             {net.input({{1}, DataType::QAsymmU8, 0.5F, 0}, Bytes{8}),
              net.input({{1}, DataType::QAsymmU8, 0.25F, 0}, Bytes{8})},
             {{2}, DataType::QAsymmU8, 0.5F, 0});

  ViewsDescriptor windows(2, 1);
  windows.SetViewSize(0, 0, 2);
  windows.SetViewSize(1, 0, 2);
  windows.SetViewOriginCoord(1, 0, 1);
  IConnectableLayer* splitter = net->AddSplitterLayer(windows);
  x = Net::join(splitter, {net.input(floats({4}), bytes_of<float>({1, 2, 3, 4}))}, pair);
  splitter->GetOutputSlot(1).SetTensorInfo(pair);
  net.finish("trap: overlapping windows", net->AddAdditionLayer(), {x, &splitter->GetOutputSlot(1)}, pair);
}

void try_layers() {
  for (const DataType type :
       {DataType::Float32, DataType::Float16, DataType::QAsymmU8, DataType::QAsymmS8, DataType::QSymmS16}) {
    for (const DataLayout layout : {DataLayout::NCHW, DataLayout::NHWC}) {
      Trial trial{type, layout};
      for (const auto family : {try_convolutions, try_pools, try_resizes, try_batch_normalization})
        family(trial);
    }
    Trial trial{type, DataLayout::NCHW};
    for (const auto family :
         {try_activations, try_elementwise, try_fully_connected, try_reductions, try_movements})
      family(trial);
    if (type == DataType::Float32) try_float_functions(trial);
    if (IsQuantizedType(type)) try_conversions(trial);
  }
  try_traps();
}

template <class Expected, class Work>
void report_throw(const std::string& name, const Work& work) {
  try {
    work();
    report(name, "returns");
  } catch (const Expected&) {
    report(name, "throws");
  }
}

void try_values() {
  const TensorInfo info({1, 2, 3, 4}, DataType::QSymmS16, 0.5F, 0);
  report("bytes", info.GetNumBytes());
  report("equal infos", info == TensorInfo(info) && info != floats({1, 2, 3, 4}));
  report("quantised", +Quantize<uint8_t>(1.25F, 0.5F, 10) * 1000 + Quantize<uint8_t>(900, 0.5F, 10));
  report("dequantised", Dequantize<int8_t>(-3, 0.5F, 10));
  for (const DataLayout layout : {DataLayout::NCHW, DataLayout::NHWC}) {
    report(GetDataLayoutName(layout),
           armnnUtils::DataLayoutIndexed(layout).GetIndex({2, 5, 6, 7}, 1, 2, 3, 4));
  }
  report("device", ParseComputeDevice("CpuAcc"));
  report("time goes on", GetTimeDuration(GetTimeNow() - std::chrono::hours(1)).count() > 1e6);
  report_throw<InvalidArgumentException>("missing axis", [&] { return info.GetShape()[4]; });
  report_throw<InvalidArgumentException>("short container", [&] { return ConstTensor(info, Bytes(3)); });
  report_throw<InvalidArgumentException>("bad permutation", [] { return PermutationVector({0, 0}); });
  report_throw<BadOptionalAccessException>("empty optional", [] { return Optional<int>().value(); });
  const auto parser = armnnTfLiteParser::ITfLiteParser::Create();
  report_throw<FileNotFoundException>("missing file",
                                      [&] { parser->CreateNetworkFromBinaryFile("missing.tflite"); });
  report_throw<ParseException>("not a model", [&] { parser->CreateNetworkFromBinary(Bytes(64, 1)); });
}

void try_utilities() {
  using Converter = armnnUtils::FloatingPointConverter;
  const TensorInfo x = floats({2, 3, 4, 5});
  const Bytes source = noise(x, -4);
  const PermutationVector axes{0, 2, 3, 1};
  Bytes result(source.size());
  const TensorInfo permuted = armnnUtils::Permuted(x, axes);
  armnnUtils::Permute(permuted.GetShape(), axes, source.data(), result.data(), sizeof(float));
  print("permuted", permuted, result);
  armnnUtils::Transpose(x.GetShape(), axes, source.data(), result.data(), sizeof(float));
  print("transposed", armnnUtils::TransposeTensorShape(x, axes), result);
  const TensorInfo filters(x.GetShape(), DataType::QSymmS8, std::vector<float>{1, 2, 3}, 1);
  report("axis of the scales", armnnUtils::Permuted(filters, axes, true).GetQuantizationDim().value());

  const std::vector<float> reals{0.1F, -1000.3F, 3};
  std::vector<uint16_t> narrow(3);
  std::vector<float> wide(3);
  Converter::ConvertFloat32To16(reals.data(), 3, narrow.data());
  Converter::ConvertFloat16To32(narrow.data(), 3, wide.data());
  report("float16", to_string(narrow[0]) + " " + to_string(wide[1]));
  Converter::ConvertFloat32ToBFloat16(reals.data(), 3, narrow.data());
  Converter::ConvertBFloat16ToFloat32(narrow.data(), 3, wide.data());
  report("bfloat16", to_string(narrow[0]) + " " + to_string(wide[1]));
}

void try_runtime() {
  try_values();
  try_utilities();
  report("supported", runtime->GetDeviceSpec().GetSupportedBackends().count(backend));
  report("registered", BackendRegistryInstance().IsBackendRegistered(backend));

  Net net;
  const TensorInfo pair = floats({2});
  IOutputSlot* x = net.input(pair, bytes_of<float>({-1, 2}));
  IConnectableLayer* sum = net->AddAdditionLayer("sum");
  net.load(
      {Net::join(net->AddActivationLayer(ActivationFunction::ReLu), {Net::join(sum, {x, x}, pair)}, pair)},
      OptimizerOptions(false, true));
  report("layer", sum->GetName() + to_string(sum->GetNumInputSlots()) + to_string(x->GetNumConnections()));
  report("input", runtime->GetInputTensorInfo(net.id, 0) == pair);
  std::ostringstream watched;
  runtime->RegisterDebugCallback(net.id, [&](LayerGuid, unsigned int slot, ITensorHandle* tensor) {
    watched << slot << tensor->GetShape() << tensor->GetStrides()
            << static_cast<const float*>(tensor->Map())[0] << ' ';
    tensor->Unmap();
  });
  runtime->GetProfiler(net.id)->EnableProfiling(true);
  net.run("watched");
  report("debug callback", watched.str());
  std::ofstream profile("profile.json");
  runtime->GetProfiler(net.id)->Print(profile);
  runtime->GetProfiler(net.id)->EnableProfiling(false);

  report_throw<InvalidArgumentException>("no tensors", [&] { runtime->EnqueueWorkload(net.id, {}, {}); });
  report_throw<InvalidArgumentException>("unknown binding", [&] { runtime->GetInputTensorInfo(net.id, 9); });
  report("unload", runtime->UnloadNetwork(net.id));
  report("unload again", runtime->UnloadNetwork(net.id));
  report("profiler after unloading", runtime->GetProfiler(net.id) != nullptr);

  Net wrong;
  x = Net::join(wrong->AddFloorLayer(), {wrong.input(pair)}, floats({3}));
  report_throw<LayerValidationException>("wrong shape", [&] { wrong.load({x}); });
  report_throw<InvalidArgumentException>("same binding", [&] { wrong->AddInputLayer(0); });

  ConfigureLogging(true, false, LogSeverity::Warning);
  ARMNN_LOG(info) << "hidden";
  ARMNN_LOG(error) << "shown " << 1;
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
    inputs.emplace_back(binding.first, ConstTensor(binding.second, buffers.back()));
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

}  // namespace

int main(int count, char** arguments) try {
  if (count < 3) throw Exception("the backend and the task are needed");
  ConfigureLogging(false, false, LogSeverity::Fatal);
  const IRuntimePtr owner = IRuntime::Create(IRuntime::CreationOptions());
  runtime = owner.get();
  backend = arguments[1];
  const std::string task = arguments[2];
  if (task == "layers") try_layers();
  if (task == "runtime") try_runtime();
  if (task == "model" && count > 3) run_model(arguments[3], {arguments + 4, arguments + count});
  return 0;
} catch (const Exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
