// Trials of activations, arithmetic, changes of type, normalisations and reductions.
#include "application.hpp"

namespace {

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
  if (t.type != DataType::Float32) return;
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
           t.net->AddBatchNormalizationLayer(how, mean, const_tensor(each, positive), beta, gamma),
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

void try_conversions(Trial& t) {
  if (!IsQuantizedType(t.type)) return;
  const TensorShape shape{3, 11};
  t.finish("quantise", t.net->AddQuantizeLayer(), {t.net.input(floats(shape))}, t.info(shape, 3));
  t.finish("requantise", t.net->AddQuantizeLayer(), {t.net.input(t.info(shape))}, t.info(shape, 5));
  t.finish("dequantise", t.net->AddDequantizeLayer(), {t.net.input(t.info(shape))}, floats(shape));
}

}  // namespace

void try_arithmetic() {
  try_in_each_type({try_batch_normalization},
                   {try_activations, try_elementwise, try_float_functions, try_reductions, try_conversions});
}
