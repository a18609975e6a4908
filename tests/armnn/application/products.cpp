// Trials of convolutions and matrix products.
#include "application.hpp"

namespace {

// How a layer gets its weights and bias.
enum Supply { kHeld, kConstantLayers, kInputs };

std::string supply_name(Supply supply) {
  return supply == kHeld ? "" : supply == kInputs ? " by inputs" : " by layers";
}

#ifdef OLD_CALLS
using Bias = const Optional<ConstTensor>&;
IConnectableLayer* holding(Net& net, const Convolution2dDescriptor& how, const ConstTensor& weights,
                           Bias bias) {
  return net->AddConvolution2dLayer(how, weights, bias);
}
IConnectableLayer* holding(Net& net, const DepthwiseConvolution2dDescriptor& how, const ConstTensor& weights,
                           Bias bias) {
  return net->AddDepthwiseConvolution2dLayer(how, weights, bias);
}
IConnectableLayer* holding(Net& net, const FullyConnectedDescriptor& how, const ConstTensor& weights,
                           Bias bias) {
  return net->AddFullyConnectedLayer(how, weights, bias);
}
#endif

#if SINCE_23_08
IConnectableLayer* bare(Net& net, const Convolution2dDescriptor& how, Supply) {
  return net->AddConvolution2dLayer(how);
}
IConnectableLayer* bare(Net& net, const DepthwiseConvolution2dDescriptor& how, Supply) {
  return net->AddDepthwiseConvolution2dLayer(how);
}
IConnectableLayer* bare(Net& net, FullyConnectedDescriptor how, Supply supply) {
  how.m_ConstantWeights = supply == kConstantLayers;
  return net->AddFullyConnectedLayer(how);
}
#endif

// `bias` is unused unless the descriptor asks for one.
template <class Descriptor>
void try_product(Trial& t, Supply supply, const std::string& name, const Descriptor& how, const TensorInfo& x,
                 const TensorInfo& weights, const TensorInfo& bias, const TensorInfo& result) {
  Slots sources{t.net.input(x)};
  IConnectableLayer* layer = nullptr;
#ifdef OLD_CALLS
  if (supply == kHeld) {
    const ConstTensor held = t.net.constant(weights);
    layer = holding(t.net, how, held,
                    how.m_BiasEnabled ? Optional<ConstTensor>(t.net.constant(bias)) : EmptyOptional());
  }
#endif
#if SINCE_23_08
  if (supply != kHeld) {
    layer = bare(t.net, how, supply);
    for (const TensorInfo& info : {weights, bias}) {
      if (sources.size() == layer->GetNumInputSlots()) break;
      sources.push_back(supply == kInputs ? t.net.input(info) : t.net.constant_layer(t.net.constant(info)));
    }
  }
#endif
  t.finish(name + supply_name(supply), layer, sources, result);
}

// Int8 weights with a scale for each output, and their bias.
struct PerChannel {
  PerChannel(const Trial& t, const TensorShape& shape, unsigned int axis, unsigned int count) {
    std::vector<float> scales(count);
    for (unsigned int i = 0; i < count; ++i) scales[i] = 0.01F + 0.005F * static_cast<float>(i * 3 % 5);
    weights = TensorInfo(shape, DataType::QSymmS8, scales, axis);
    for (float& scale : scales) scale *= t.info({1}).GetQuantizationScale();
    bias = TensorInfo({count}, DataType::Signed32, scales, 0);
  }

  TensorInfo weights;
  TensorInfo bias;
};

TensorShape filters(const Trial& t) {
  return t.layout == DataLayout::NHWC ? TensorShape{5, 3, 2, 4} : TensorShape{5, 4, 3, 2};
}

// Takes 5x4 to 2x4.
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

template <Supply kSupply>
void try_convolutions(Trial& t) {
  const bool has_scales = IsQuantized8BitType(t.type);
  const TensorInfo x = t.image(4, 5, 4);
  const TensorInfo y = t.image(5, 2, 4, 80);
  auto how = uneven_window<Convolution2dDescriptor>(t.layout);
  try_product(t, kSupply, "convolution", how, x, t.info(filters(t)), t.bias(5), y);
  const PerChannel each(t, filters(t), 0, 5);
  if (has_scales) try_product(t, kSupply, "convolution per channel", how, x, each.weights, each.bias, y);
  how.m_BiasEnabled = false;
  try_product(t, kSupply, "convolution without bias", how, x, t.info(filters(t)), t.bias(5), y);

  const auto depthwise = uneven_window<DepthwiseConvolution2dDescriptor>(t.layout);
  for (const unsigned int multiplier : {1, 3}) {
    const unsigned int count = 4 * multiplier;
    const TensorShape shape =
        kSupply == kHeld ? TensorShape{multiplier, 4, 3, 2} : TensorShape{1, 3, 2, count};
    const TensorInfo result = t.image(count, 2, 4, 40);
    const std::string name = "depthwise times " + to_string(multiplier);
    try_product(t, kSupply, name, depthwise, x, t.info(shape), t.bias(count), result);
    const PerChannel scaled(t, shape, kSupply == kHeld ? 0 : 3, count);
    if (has_scales)
      try_product(t, kSupply, name + " per channel", depthwise, x, scaled.weights, scaled.bias, result);
  }
}

template <Supply kSupply>
void try_fully_connected(Trial& t) {
  for (const bool transposed : {false, true}) {
    FullyConnectedDescriptor how;
    how.m_TransposeWeightMatrix = how.m_BiasEnabled = transposed;
    try_product(t, kSupply, transposed ? "fully connected transposed" : "fully connected", how,
                t.info({3, 2, 3, 4}), t.info(transposed ? TensorShape{7, 24} : TensorShape{24, 7}), t.bias(7),
                t.info({3, 7}, 80));
  }
}

// The batch is 1, since 20.08 infers the wrong channels from any other.
void try_transposed_convolutions(Trial& t) {
  TransposeConvolution2dDescriptor how;
  how.m_StrideY = 2;
  how.m_StrideX = 3;
  how.m_DataLayout = t.layout;
  const auto apply = [&](const std::string& name, const TensorInfo& weights, const TensorInfo& bias,
                         unsigned int height, unsigned int width) {
    TensorShape shape = t.images(1, 5, height, width).GetShape();
    if (how.m_OutputShapeEnabled) how.m_OutputShape = {shape[0], shape[1], shape[2], shape[3]};
    const ConstTensor held = t.net.constant(weights);
    t.apply("transposed convolution " + name,
            t.net->AddTransposeConvolution2dLayer(
                how, held, how.m_BiasEnabled ? Optional<ConstTensor>(t.net.constant(bias)) : EmptyOptional()),
            t.images(1, 4, 2, 2), t.info(shape, 60));
  };
  const TensorInfo weights = t.info(filters(t));
  apply("in full", weights, t.bias(5), 5, 5);
  how.m_BiasEnabled = true;
  how.m_PadTop = how.m_PadRight = 1;
  apply("with padding", weights, t.bias(5), 4, 4);
  const PerChannel each(t, filters(t), 0, 5);
  if (IsQuantized8BitType(t.type)) apply("per channel", each.weights, each.bias, 4, 4);

#ifdef OLD_CALLS  // 23.08 asserts that the shape is the inferred one.
  how.m_OutputShapeEnabled = true;
  apply("to a smaller shape", weights, t.bias(5), 2, 3);
  apply("to a larger shape", weights, t.bias(5), 5, 6);
  apply("to a much larger shape", weights, t.bias(5), 7, 5);
#endif
}

}  // namespace

void try_products() {
#ifdef OLD_CALLS
  try_in_each_type({try_convolutions<kHeld>}, {try_fully_connected<kHeld>});
#endif
#if SINCE_23_08
  try_in_each_type({try_convolutions<kConstantLayers>, try_convolutions<kInputs>},
                   {try_fully_connected<kConstantLayers>, try_fully_connected<kInputs>});
#endif
  try_in_each_type({try_transposed_convolutions}, {});
}
