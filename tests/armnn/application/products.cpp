// Trials of convolutions and matrix products.
#include "application.hpp"

namespace {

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

}  // namespace

void try_products() { try_in_each_type({try_convolutions}, {try_fully_connected}); }
