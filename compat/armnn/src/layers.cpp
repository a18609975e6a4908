// Each layer as Marquet's operators.
#include <algorithm>
#include <numeric>

#include "network.hpp"

namespace armnn {
namespace {

using detail::Constant;
using detail::Site;
using marquet::Attributes;
using marquet::DType;
using marquet::Symbol;
using Ints = std::vector<int64_t>;

template <class... Args>
void require(bool holds, marquet::Format<Args...> format, const Args&... args) {
  if (!holds) throw marquet::InvalidModel(formatted(format, args...));
}

// The operator for an enumerator, from a list in the enumeration's order.
template <class Enum>
const char* pick(Enum value, std::initializer_list<const char*> names) {
  const auto index = static_cast<size_t>(value);
  require(index < names.size(), "the descriptor has the unknown operation {}", index);
  return names.begin()[index];
}

Symbol ints(Site& site, const Ints& values) {
  return site.builder.constant(marquet::TensorView(values, {std::ssize(values)}));
}

Symbol number(Site& site, float value) { return site.builder.constant({DType::kFloat32, &value, {}}); }

Ints shape(const Site& site, size_t input) { return site.builder.info(site.inputs[input]).shape; }

// An input that can meet float32 operands: quantised ones already can.
Symbol real(Site& site, size_t input) {
  const Symbol symbol = site.inputs[input];
  const DType dtype = site.builder.info(symbol).dtype;
  if (dtype != DType::kFloat16 && dtype != DType::kBfloat16) return symbol;
  return site.builder.op("Cast", {symbol}, {{"to", static_cast<int64_t>(DType::kFloat32)}});
}

Symbol times(Site& site, Symbol symbol, float factor) {
  return factor == 1 ? symbol : site.builder.op("Mul", {symbol, number(site, factor)});
}

Symbol reshaped(Site& site, Symbol symbol, const Ints& sizes) {
  return site.builder.op("Reshape", {symbol, ints(site, sizes)});
}

// Scales per channel follow their axis, or the result would be float32.
Symbol transposed(Site& site, Symbol symbol, const Ints& sources) {
  const marquet::TensorInfo info = site.builder.info(symbol);
  marquet::NodeOptions options;
  if (info.quantization.scales.size() > 1) {
    options = {.dtype = info.dtype, .quantization = info.quantization};
    options.quantization.axis =
        std::find(sources.begin(), sources.end(), info.quantization.axis) - sources.begin();
  }
  return site.builder.op("Transpose", {symbol}, {{"perm", sources}}, options);
}

detail::Lowering plain(const char* op) {
  return [op](Site& site) { site.finish(op, site.inputs); };
}

void activate(Site& site, const ActivationDescriptor& how) {
  const Symbol x = real(site, 0);
  const char* op = pick(how.m_Function, {"Sigmoid", "Tanh", "Add", "Relu", "Clip", "Softplus", "LeakyRelu",
                                         "Abs", "Sqrt", "Mul", "Elu", "HardSwish", "Gelu"});
  switch (how.m_Function) {
    case ActivationFunction::TanH:
      if (how.m_A == 1) {
        site.finish(op, {times(site, x, how.m_B)});
      } else {
        site.finish("Mul", {site.builder.op(op, {times(site, x, how.m_B)}), number(site, how.m_A)});
      }
      break;
    case ActivationFunction::Linear:
      site.finish(op, {times(site, x, how.m_A), number(site, how.m_B)});
      break;
    case ActivationFunction::BoundedReLu:
      site.finish(op, {x, number(site, how.m_B), number(site, how.m_A)});
      break;
    case ActivationFunction::LeakyReLu:
    case ActivationFunction::Elu:
      site.finish(op, {x}, {{"alpha", double{how.m_A}}});
      break;
    case ActivationFunction::Square:
      site.finish(op, {x, x});
      break;
    default:
      site.finish(op, {x});
  }
}

int64_t channels_last(DataLayout layout) { return layout == DataLayout::NHWC ? 1 : 0; }

Ints image_shape(const Site& site) {
  Ints sizes = shape(site, 0);
  require(sizes.size() == 4, "the input needs 4 dimensions, but is {}", sizes);
  return sizes;
}

Attributes window_attributes(const WindowDescriptor& how) {
  return {{"pads", Ints{how.m_PadTop, how.m_PadLeft, how.m_PadBottom, how.m_PadRight}},
          {"strides", Ints{how.m_StrideY, how.m_StrideX}},
          {"channels_last", channels_last(how.m_DataLayout)}};
}

// An integer bias has the scale of the products that it is added to. No symbol if there is no bias.
Symbol bias(Site& site) {
  if (site.inputs.size() < 3) return {};
  if (site.builder.info(site.inputs[2]).dtype != DType::kInt32) return real(site, 2);
  const marquet::Quantization input = site.builder.info(site.inputs[0]).quantization;
  marquet::Quantization products = site.builder.info(site.inputs[1]).quantization;
  require(!input.scales.empty() && !products.scales.empty(),
          "a Signed32 bias needs a quantised input and weights");
  for (float& scale : products.scales) scale *= input.scales[0];
  products.zero_points.clear();
  products.axis = 0;
  return site.builder.op("Reinterpret", {reshaped(site, site.inputs[2], {-1})}, {},
                         {.dtype = DType::kInt32, .quantization = products});
}

void convolve(Site& site, const Convolution2dDescriptor& how, bool depthwise) {
  const bool is_last = how.m_DataLayout == DataLayout::NHWC;
  const int64_t channels = image_shape(site)[is_last ? 3 : 1];
  const Ints sizes = shape(site, 1);
  require(sizes.size() == 4 && (!depthwise || sizes[0] == 1), "the weights can't be {}{}", sizes,
          depthwise ? ": they are 1 x height x width x outputs" : ": they have 4 dimensions");
  Symbol weights = real(site, 1);
  if (depthwise || is_last) {
    weights = transposed(site, weights, depthwise ? Ints{3, 0, 1, 2} : Ints{0, 3, 1, 2});
  }
  Attributes attributes = window_attributes(how);
  attributes.emplace_back("dilations", Ints{how.m_DilationY, how.m_DilationX});
  attributes.emplace_back("group", depthwise ? channels : 1);
  site.finish("Conv", {real(site, 0), weights, bias(site)}, attributes);
}

void connect_fully(Site& site, const FullyConnectedDescriptor& how) {
  const Ints sizes = shape(site, 1);
  require(sizes.size() == 2, "the weights need 2 dimensions, but are {}", sizes);
  const int64_t summed_axis = how.m_TransposeWeightMatrix ? 1 : 0;
  site.finish("MatMul", {reshaped(site, real(site, 0), {-1, sizes[summed_axis]}), real(site, 1), bias(site)},
              {{"transpose_b", summed_axis}});
}

std::vector<Constant> weights_and_bias(const ConstTensor& weights, const Optional<ConstTensor>& bias,
                                       bool enabled) {
  std::vector<Constant> held{Constant(weights)};
  if (!enabled) return held;
  if (!bias) throw InvalidArgumentException("m_BiasEnabled is set, but there is no bias");
  held.emplace_back(bias.value());
  return held;
}

// From multiplier x channels x height x width to 1 x height x width x (channels * multiplier).
void modernise_depthwise(Constant& weights) {
  const Ints sizes = weights.tensor.shape();
  if (sizes.size() != 4) throw InvalidArgumentException("depthwise weights need 4 dimensions");
  const int64_t area = sizes[2] * sizes[3];
  const DType dtype = weights.tensor.dtype();
  const auto moved = std::make_shared<marquet::Tensor>(marquet::Tensor::copy_of(
      {dtype, weights.tensor.address(), {area, sizes[1], sizes[0]}, {1, area, sizes[1] * area}}));
  weights.tensor = {{dtype, moved->address(), {1, sizes[2], sizes[3], sizes[0] * sizes[1]}}, moved};
  if (weights.quantization.scales.size() > 1) weights.quantization.axis = 3;
}

void pool(Site& site, Pooling2dDescriptor how) {
  const Ints sizes = image_shape(site);
  if (how.m_StrideX == 0 && how.m_StrideY == 0) {
    const size_t rows = how.m_DataLayout == DataLayout::NHWC ? 1 : 2;
    how.m_StrideY = how.m_PoolHeight = sizes[rows] + how.m_PadTop + how.m_PadBottom;
    how.m_StrideX = how.m_PoolWidth = sizes[rows + 1] + how.m_PadLeft + how.m_PadRight;
  }
  Attributes attributes = window_attributes(how);
  attributes.emplace_back("kernel_shape", Ints{how.m_PoolHeight, how.m_PoolWidth});
  attributes.emplace_back("ceil_mode", int64_t{how.m_OutputShapeRounding == OutputShapeRounding::Ceiling});
  const char* op = pick(how.m_PoolType, {"MaxPool", "AveragePool", "AveragePool"});
  if (how.m_PoolType != PoolingAlgorithm::Max) {
    attributes.emplace_back("count_include_pad", int64_t{how.m_PaddingMethod == PaddingMethod::IgnoreValue});
  }
  const Symbol x = real(site, 0);
  if (how.m_PoolType == PoolingAlgorithm::L2) {
    site.finish("Sqrt", {site.builder.op(op, {site.builder.op("Mul", {x, x})}, attributes)});
  } else {
    site.finish(op, {x}, attributes);
  }
}

// The inputs are the data, the mean, the variance, beta and gamma.
void normalise(Site& site, const BatchNormalizationDescriptor& how) {
  marquet::Builder& builder = site.builder;
  const bool is_last = how.m_DataLayout == DataLayout::NHWC;
  const int64_t channels = image_shape(site)[is_last ? 3 : 1];
  const auto per_channel = [&](size_t input) {
    return reshaped(site, real(site, input), is_last ? Ints{channels} : Ints{channels, 1, 1});
  };
  const Symbol deviation = builder.op("Sqrt", {builder.op("Add", {per_channel(2), number(site, how.m_Eps)})});
  const Symbol scale = builder.op("Div", {per_channel(4), deviation});
  const Symbol shift = builder.op("Sub", {per_channel(3), builder.op("Mul", {per_channel(1), scale})});
  site.finish("Add", {builder.op("Mul", {real(site, 0), scale}), shift});
}

detail::Lowering softmax(const char* op, const SoftmaxDescriptor& how) {
  return [op, how](Site& site) {
    site.finish(op, {times(site, real(site, 0), how.m_Beta)}, {{"axis", int64_t{how.m_Axis}}});
  };
}

void resize(Site& site, const ResizeDescriptor& how) {
  require(!how.m_AlignCorners || !how.m_HalfPixelCenters,
          "m_AlignCorners and m_HalfPixelCenters are both set");
  const int64_t rows = std::ssize(image_shape(site)) - 2 - channels_last(how.m_DataLayout);
  std::string coordinates = how.m_AlignCorners ? "align_corners" : "asymmetric";
  if (how.m_HalfPixelCenters) coordinates = "half_pixel";
  const bool rounds = how.m_AlignCorners || how.m_HalfPixelCenters;
  site.finish("Resize", {site.inputs[0], {}, {}, ints(site, {how.m_TargetHeight, how.m_TargetWidth})},
              {{"axes", Ints{rows, rows + 1}},
               {"mode", std::string(pick(how.m_Method, {"linear", "nearest"}))},
               {"nearest_mode", std::string(rounds ? "round_prefer_ceil" : "floor")},
               {"positions", std::string("float32")},
               {"coordinate_transformation_mode", coordinates}});
}

void pad(Site& site, const PadDescriptor& how) {
  const marquet::TensorInfo input = site.builder.info(site.inputs[0]);
  const size_t rank = how.m_PadList.size();
  Ints pads(2 * rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    pads[axis] = how.m_PadList[axis].first;
    pads[rank + axis] = how.m_PadList[axis].second;
  }
  const marquet::Quantization& stored = input.quantization;
  const Symbol value =
      stored.scales.empty()
          ? site.builder.op("Cast", {number(site, how.m_PadValue)},
                            {{"to", static_cast<int64_t>(input.dtype)}})
          : number(site, (how.m_PadValue - static_cast<float>(stored.zero_points[0])) * stored.scales[0]);
  site.finish("Pad", {site.inputs[0], ints(site, pads), value},
              {{"mode", std::string(pick(how.m_PaddingMode, {"constant", "reflect", "symmetric"}))}});
}

void split(Site& site, const ViewsDescriptor& how) {
  const uint32_t rank = how.GetNumDimensions();
  std::vector<marquet::Window> windows(how.GetNumViews());
  for (uint32_t view = 0; view < windows.size(); ++view) {
    windows[view].origin.assign(how.GetViewOrigin(view), how.GetViewOrigin(view) + rank);
    windows[view].size.assign(how.GetViewSizes(view), how.GetViewSizes(view) + rank);
  }
  site.outputs = site.builder.split(site.inputs[0], windows, site.name);
}

// The origins decide the axis and the order: many applications never set the descriptor's axis.
void concatenate(Site& site, const OriginsDescriptor& how) {
  const uint32_t rank = how.GetNumDimensions();
  require(how.GetNumViews() > 0 && rank > 0, "it has no views");
  uint32_t axis = std::min(how.GetConcatAxis(), rank - 1);
  std::vector<uint32_t> views(how.GetNumViews());
  std::iota(views.begin(), views.end(), 0);
  for (const uint32_t view : views) {
    require(shape(site, view).size() == rank, "input {} lacks the views' rank", view);
    for (uint32_t i = 0; i < rank; ++i) axis = how.GetViewOrigin(view)[i] != 0 ? i : axis;
  }
  std::stable_sort(views.begin(), views.end(), [&](uint32_t a, uint32_t b) {
    return how.GetViewOrigin(a)[axis] < how.GetViewOrigin(b)[axis];
  });
  std::vector<Symbol> parts;
  Ints next(rank);
  for (const uint32_t view : views) {
    if (!std::equal(next.begin(), next.end(), how.GetViewOrigin(view))) {
      throw UnimplementedException("Concat layer " + detail::quote(site.name) +
                                   ": the views must follow each other along one axis");
    }
    next[axis] += shape(site, view)[axis];
    parts.push_back(site.inputs[view]);
  }
  site.finish("Concat", parts, {{"axis", int64_t{axis}}});
}

}  // namespace

IConnectableLayer* INetwork::AddConstantLayer(const ConstTensor& tensor, const char* name) {
  IConnectableLayer* layer =
      network_->add("Constant", name, 0, [](Site& site) { site.outputs = site.inputs; }, {Constant(tensor)});
  layer->GetOutputSlot(0).SetTensorInfo(tensor.GetInfo());
  return layer;
}

IConnectableLayer* INetwork::AddActivationLayer(const ActivationDescriptor& how, const char* name) {
  return network_->add("Activation", name, 1, [how](Site& site) { activate(site, how); });
}

IConnectableLayer* INetwork::AddElementwiseUnaryLayer(const ElementwiseUnaryDescriptor& how,
                                                      const char* name) {
  return network_->add("ElementwiseUnary", name, 1, [how](Site& site) {
    site.finish(
        pick(how.m_Operation, {"Abs", "Exp", "Sqrt", "Rsqrt", "Neg", "Not", "Log", "Sin", "Ceil", "Floor"}),
        site.inputs);
  });
}

IConnectableLayer* INetwork::AddElementwiseBinaryLayer(const ElementwiseBinaryDescriptor& how,
                                                       const char* name) {
  return network_->add("ElementwiseBinary", name, 2, [how](Site& site) {
    if (how.m_Operation == BinaryOperation::SqDiff)
      site.inputs.assign(2, site.builder.op("Sub", site.inputs));
    site.finish(pick(how.m_Operation, {"Add", "Div", "Max", "Min", "Mul", "Sub", "Mul", "Pow", "FloorDiv"}),
                site.inputs);
  });
}

IConnectableLayer* INetwork::AddComparisonLayer(const ComparisonDescriptor& how, const char* name) {
  return network_->add("Comparison", name, 2, [how](Site& site) {
    if (how.m_Operation == ComparisonOperation::NotEqual)
      site.inputs = {site.builder.op("Equal", site.inputs)};
    site.finish(pick(how.m_Operation, {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not"}),
                site.inputs);
  });
}

IConnectableLayer* INetwork::AddAdditionLayer(const char* name) {
  return network_->add("Addition", name, 2, plain("Add"));
}
IConnectableLayer* INetwork::AddSubtractionLayer(const char* name) {
  return network_->add("Subtraction", name, 2, plain("Sub"));
}
IConnectableLayer* INetwork::AddMultiplicationLayer(const char* name) {
  return network_->add("Multiplication", name, 2, plain("Mul"));
}
IConnectableLayer* INetwork::AddDivisionLayer(const char* name) {
  return network_->add("Division", name, 2, plain("Div"));
}
IConnectableLayer* INetwork::AddMaximumLayer(const char* name) {
  return network_->add("Maximum", name, 2, plain("Max"));
}
IConnectableLayer* INetwork::AddMinimumLayer(const char* name) {
  return network_->add("Minimum", name, 2, plain("Min"));
}
IConnectableLayer* INetwork::AddFloorLayer(const char* name) {
  return network_->add("Floor", name, 1, plain("Floor"));
}
IConnectableLayer* INetwork::AddPreluLayer(const char* name) {
  return network_->add("Prelu", name, 2, plain("PRelu"));
}

IConnectableLayer* INetwork::AddQuantizeLayer(const char* name) {
  return network_->add("Quantize", name, 1, [](Site& site) {
    require(site.declared != nullptr && site.declared->IsQuantized(),
            "its output needs a quantised TensorInfo");
    site.finish("Requantize", {real(site, 0)});
  });
}

IConnectableLayer* INetwork::AddDequantizeLayer(const char* name) {
  return network_->add("Dequantize", name, 1, [](Site& site) {
    const bool is_quantized = !site.builder.info(site.inputs[0]).quantization.scales.empty();
    site.finish(is_quantized ? "Requantize" : "Identity", {real(site, 0)});
  });
}

IConnectableLayer* INetwork::AddConvolution2dLayer(const Convolution2dDescriptor& how, const char* name) {
  return network_->add("Convolution2d", name, how.GetNumInputs(),
                       [how](Site& site) { convolve(site, how, false); });
}

IConnectableLayer* INetwork::AddConvolution2dLayer(const Convolution2dDescriptor& how,
                                                   const ConstTensor& weights,
                                                   const Optional<ConstTensor>& bias, const char* name) {
  return network_->add(
      "Convolution2d", name, 1, [how](Site& site) { convolve(site, how, false); },
      weights_and_bias(weights, bias, how.m_BiasEnabled));
}

IConnectableLayer* INetwork::AddDepthwiseConvolution2dLayer(const DepthwiseConvolution2dDescriptor& how,
                                                            const char* name) {
  return network_->add("DepthwiseConvolution2d", name, how.GetNumInputs(),
                       [how](Site& site) { convolve(site, how, true); });
}

IConnectableLayer* INetwork::AddDepthwiseConvolution2dLayer(const DepthwiseConvolution2dDescriptor& how,
                                                            const ConstTensor& weights,
                                                            const Optional<ConstTensor>& bias,
                                                            const char* name) {
  std::vector<Constant> held = weights_and_bias(weights, bias, how.m_BiasEnabled);
  modernise_depthwise(held[0]);
  const auto lowering = [how, sizes = detail::shape_of(weights.GetShape())](Site& site) {
    require(sizes[1] == image_shape(site)[how.m_DataLayout == DataLayout::NHWC ? 3 : 1],
            "the weights can't be {}: they are multiplier x channels x height x width", sizes);
    convolve(site, how, true);
  };
  return network_->add("DepthwiseConvolution2d", name, 1, lowering, std::move(held));
}

IConnectableLayer* INetwork::AddFullyConnectedLayer(const FullyConnectedDescriptor& how, const char* name) {
  return network_->add("FullyConnected", name, how.GetNumInputs(),
                       [how](Site& site) { connect_fully(site, how); });
}

IConnectableLayer* INetwork::AddFullyConnectedLayer(const FullyConnectedDescriptor& how,
                                                    const ConstTensor& weights,
                                                    const Optional<ConstTensor>& bias, const char* name) {
  return network_->add(
      "FullyConnected", name, 1, [how](Site& site) { connect_fully(site, how); },
      weights_and_bias(weights, bias, how.m_BiasEnabled));
}

IConnectableLayer* INetwork::AddPooling2dLayer(const Pooling2dDescriptor& how, const char* name) {
  return network_->add("Pooling2d", name, 1, [how](Site& site) { pool(site, how); });
}

IConnectableLayer* INetwork::AddBatchNormalizationLayer(const BatchNormalizationDescriptor& how,
                                                        const ConstTensor& mean, const ConstTensor& variance,
                                                        const ConstTensor& beta, const ConstTensor& gamma,
                                                        const char* name) {
  return network_->add("BatchNormalization", name, 1, [how](Site& site) { normalise(site, how); },
                       {Constant(mean), Constant(variance), Constant(beta), Constant(gamma)});
}

IConnectableLayer* INetwork::AddSoftmaxLayer(const SoftmaxDescriptor& how, const char* name) {
  return network_->add("Softmax", name, 1, softmax("Softmax", how));
}

IConnectableLayer* INetwork::AddLogSoftmaxLayer(const LogSoftmaxDescriptor& how, const char* name) {
  return network_->add("LogSoftmax", name, 1, softmax("LogSoftmax", how));
}

IConnectableLayer* INetwork::AddReduceLayer(const ReduceDescriptor& how, const char* name) {
  return network_->add("Reduce", name, 1, [how](Site& site) {
    const Symbol axes =
        how.m_vAxis.empty() ? Symbol() : ints(site, Ints(how.m_vAxis.begin(), how.m_vAxis.end()));
    site.finish(
        pick(how.m_ReduceOperation, {"ReduceSum", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd"}),
        {site.inputs[0], axes}, {{"keepdims", int64_t{how.m_KeepDims}}});
  });
}

IConnectableLayer* INetwork::AddMeanLayer(const MeanDescriptor& how, const char* name) {
  return AddReduceLayer({how.m_KeepDims, how.m_Axis, ReduceOperation::Mean}, name);
}

IConnectableLayer* INetwork::AddResizeLayer(const ResizeDescriptor& how, const char* name) {
  return network_->add("Resize", name, 1, [how](Site& site) { resize(site, how); });
}

IConnectableLayer* INetwork::AddReshapeLayer(const ReshapeDescriptor& how, const char* name) {
  return network_->add("Reshape", name, 1, [how](Site& site) {
    site.finish("Reshape", {site.inputs[0], ints(site, detail::shape_of(how.m_TargetShape))},
                {{"allowzero", int64_t{1}}});
  });
}

IConnectableLayer* INetwork::AddTransposeLayer(const TransposeDescriptor& how, const char* name) {
  return network_->add("Transpose", name, 1, [how](Site& site) {
    require(how.m_DimMappings.GetSize() == shape(site, 0).size(), "the permutation lacks the input's rank");
    site.finish("Transpose", site.inputs,
                {{"perm", Ints(how.m_DimMappings.begin(), how.m_DimMappings.end())}});
  });
}

IConnectableLayer* INetwork::AddPermuteLayer(const PermuteDescriptor& how, const char* name) {
  return AddTransposeLayer(detail::inverse(how.m_DimMappings), name);
}

IConnectableLayer* INetwork::AddPadLayer(const PadDescriptor& how, const char* name) {
  return network_->add("Pad", name, 1, [how](Site& site) { pad(site, how); });
}

IConnectableLayer* INetwork::AddSplitterLayer(const ViewsDescriptor& how, const char* name) {
  return network_->add("Splitter", name, 1, [how](Site& site) { split(site, how); }, {}, how.GetNumViews());
}

IConnectableLayer* INetwork::AddConcatLayer(const ConcatDescriptor& how, const char* name) {
  return network_->add("Concat", name, how.GetNumViews(), [how](Site& site) { concatenate(site, how); });
}

}  // namespace armnn
