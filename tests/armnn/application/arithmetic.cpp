// Trials of activations, arithmetic and changes of type.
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
}

void try_conversions(Trial& t) {
  if (!IsQuantizedType(t.type)) return;
  const TensorShape shape{3, 11};
  t.finish("quantise", t.net->AddQuantizeLayer(), {t.net.input(floats(shape))}, t.info(shape, 3));
  t.finish("requantise", t.net->AddQuantizeLayer(), {t.net.input(t.info(shape))}, t.info(shape, 5));
  t.finish("dequantise", t.net->AddDequantizeLayer(), {t.net.input(t.info(shape))}, floats(shape));
}

// Equal stored values in both inputs, and scales that differ.
void try_comparisons(Trial& t) {
  const TensorInfo x = t.info({2, 9});
  for (const auto operation : {ComparisonOperation::Equal, ComparisonOperation::Less}) {
    IOutputSlot* first = t.net.input(x);
    t.finish("compare with itself " + to_string(static_cast<int>(operation)),
             t.net->AddComparisonLayer(operation), {first, first}, {{2, 9}, DataType::Boolean});
  }
  t.finish("compare with another scale", t.net->AddComparisonLayer(ComparisonOperation::GreaterOrEqual),
           {t.net.input(x), t.net.input(t.rescaled(t.info({1, 9})))}, {{2, 9}, DataType::Boolean});
}

void try_functions_in_any_type(Trial& t) {
  const TensorInfo x = t.info({2, 9});
  for (const auto operation : {UnaryOperation::Abs, UnaryOperation::Exp, UnaryOperation::Neg}) {
    t.apply("function " + to_string(static_cast<int>(operation)), t.net->AddElementwiseUnaryLayer(operation),
            x, t.info({2, 9}, 6));
  }
  // These bytes are a positive number in every format.
  const Bytes positive(t.info({2, 1}).GetNumBytes(), t.type == DataType::QAsymmU8 ? 200 : 64);
  t.finish("quotient", t.net->AddDivisionLayer(), {t.net.input(x), t.net.input(t.info({2, 1}), positive)}, x);
  t.finish("prelu of a row", t.net->AddPreluLayer(), {t.net.input(t.info({1, 9})), t.net.input(x)},
           t.info({2, 9}, 8));

  if (!IsQuantizedType(t.type)) t.apply("round down", t.net->AddFloorLayer(), x, x);
}

void try_integers() {
  Net net;
  const TensorInfo x = integers({2, 9});
  using Adder = IConnectableLayer* (INetwork::*)(const char*);
  const std::pair<std::string, Adder> kinds[] = {{"add", &INetwork::AddAdditionLayer},
                                                 {"subtract", &INetwork::AddSubtractionLayer},
                                                 {"multiply", &INetwork::AddMultiplicationLayer},
                                                 {"divide", &INetwork::AddDivisionLayer},
                                                 {"maximum", &INetwork::AddMaximumLayer},
                                                 {"minimum", &INetwork::AddMinimumLayer}};
  for (const auto& kind : kinds) {
    net.finish(kind.first + " Signed32", (*net.network.*kind.second)(nullptr),
               {net.input(x), net.indices({2, 1}, {7, -300})}, x);
  }
  net.finish("absolute Signed32", net->AddElementwiseUnaryLayer(UnaryOperation::Abs), {net.input(x)}, x);
  net.finish("negate Signed32", net->AddElementwiseUnaryLayer(UnaryOperation::Neg), {net.input(x)}, x);
  net.finish("less Signed32", net->AddComparisonLayer(ComparisonOperation::Less),
             {net.input(x), net.constant_layer(net.constant(x))}, {{2, 9}, DataType::Boolean});
  const TensorInfo flags({2, 9}, DataType::Boolean);
  net.finish("equal Boolean", net->AddComparisonLayer(ComparisonOperation::Equal),
             {net.input(flags), net.input(flags)}, flags);
}

void try_scalars() {
  Net net;
  const TensorInfo scalar = floats(TensorShape(Dimensionality::Scalar));

#ifdef OLD_CALLS  // 23.08 broadcasts no scalar.
  net.finish("scalar times a row", net->AddMultiplicationLayer(), {net.input(scalar), net.input(floats({5}))},
             floats({5}));
  net.finish("scalar constant", net->AddAdditionLayer(),
             {net.input(floats({5})), net.constant_layer(net.constant(scalar))}, floats({5}));

#endif
  net.finish("scalar activated", net->AddActivationLayer(ActivationFunction::Abs), {net.input(scalar)},
             scalar);
  net.finish("scalar reshaped", net->AddReshapeLayer(ReshapeDescriptor({1, 1})), {net.input(scalar)},
             floats({1, 1}));
}

}  // namespace

void try_arithmetic() {
  try_in_each_type({}, {try_activations, try_elementwise, try_float_functions, try_conversions,
                        try_comparisons, try_functions_in_any_type});
  try_integers();
  try_scalars();
}
