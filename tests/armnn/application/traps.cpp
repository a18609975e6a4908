// Graphs that engines have got wrong, on numbers whose results are known.
#include "application.hpp"

void try_traps() {
  Net net;
  const TensorInfo pair = floats({2});
  IOutputSlot* x = net.input(pair, bytes_of<float>({-1, 2}));
  net.finish("trap: input as output",
             {x, Net::join(net->AddActivationLayer(ActivationFunction::ReLu), {x}, pair)});

  const Bytes values = bytes_of<float>({-1, 2});
  IOutputSlot* fixed = Net::join(net->AddConstantLayer(const_tensor(pair, values)), {}, pair);
  net.finish("trap: constant as output",
             {fixed, Net::join(net->AddAdditionLayer(), {fixed, net.input(pair, values)}, pair)});

  const TensorInfo row = floats({1, 1, 1, 2});
  Convolution2dDescriptor pointwise;
  pointwise.m_StrideX = pointwise.m_StrideY = 1;
  const Bytes three = bytes_of<float>({3});
  const ConstTensor weights = const_tensor(floats({1, 1, 1, 1}), three);
#ifdef OLD_CALLS
  x = Net::join(net->AddConvolution2dLayer(pointwise, weights, EmptyOptional()), {net.input(row, values)},
                row);
#else
  x = Net::join(net->AddConvolution2dLayer(pointwise), {net.input(row, values), net.constant_layer(weights)},
                row);
#endif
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
