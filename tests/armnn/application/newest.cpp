// What 23.08 lacks or gets wrong, on numbers whose results are known.
#include "application.hpp"

void try_newest() {
#if SINCE_24_05
  Net net;
  const auto reals = [&](const TensorShape& shape, const std::vector<float>& values) {
    return net.input(floats(shape), bytes_of(values));
  };
  net.finish("newest: gelu", net->AddActivationLayer(ActivationFunction::Gelu), {reals({3}, {-1, 0, 2})},
             floats({3}));
  net.finish("newest: broadcast", net->AddBroadcastToLayer(BroadcastToDescriptor({2, 3})),
             {reals({2, 1}, {1, 2})}, floats({2, 3}));
  net.finish("newest: product of unequal ranks", net->AddBatchMatMulLayer({}),
             {reals({2, 1, 2}, {1, 2, 3, 4}), reals({2, 1}, {10, 1})}, floats({2, 1, 1}));
  IOutputSlot* wide =
      net.constant_layer(net.constant({{3}, DataType::Signed64}, bytes_of<int64_t>({5, -7, 2})));
  net.finish("newest: cast of Signed64", net->AddAdditionLayer(),
             {Net::join(net->AddCastLayer(), {wide}, floats({3})), reals({1}, {0.5F})}, floats({3}));
  const ConstTensor stored = net.constant({{2, 1}, DataType::QAsymmU8, 0.5F, 10}, Bytes{14, 4});
  IOutputSlot* weights = Net::join(net->AddDequantizeLayer(), {net.constant_layer(stored)}, floats({2, 1}));
  net.finish("newest: dequantised weights", net->AddFullyConnectedLayer(FullyConnectedDescriptor()),
             {reals({1, 2}, {10, 1}), weights}, floats({1, 1}));
  for (int i = 0; i <= static_cast<int>(ScatterNdFunction::Min); ++i) {
    const auto function = static_cast<ScatterNdFunction>(i);
    net.finish("newest: scatter " + to_string(i), net->AddScatterNdLayer(ScatterNdDescriptor(function, true)),
               {reals({4}, {1, 2, 3, 4}), net.indices({2, 1}, {3, 0}), reals({2}, {2, 5})}, floats({4}));
  }
  net.finish("newest: scatter into zeros",
             net->AddScatterNdLayer(ScatterNdDescriptor(ScatterNdFunction::Add, false)),
             {net.indices({2}, {3, 2}), net.indices({3, 1}, {2, 0, 2}), reals({3, 2}, {1, 2, 3, 4, 5, 6})},
             floats({3, 2}));
  const auto bytes = [&](const TensorShape& shape, float scale, const Bytes& values) {
    return net.input({shape, DataType::QAsymmU8, scale, 10}, values);
  };
  net.finish("newest: scatter quantised",
             net->AddScatterNdLayer(ScatterNdDescriptor(ScatterNdFunction::Add, true)),
             {bytes({3}, 1, {11, 12, 13}), net.indices({1, 1}, {1}), bytes({1}, 0.5F, {18})},
             {{3}, DataType::QAsymmU8, 1, 10});
#endif
}
