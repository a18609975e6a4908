// Trials of the layers and forms that came after 20.08, up to 23.08.
#include "application.hpp"

#if SINCE_23_08
namespace {

void try_batch_products(Trial& t) {
  const auto multiply = [&](const std::string& name, const BatchMatMulDescriptor& how, const TensorShape& x,
                            const TensorShape& y, const TensorShape& result) {
    t.finish("batch product " + name, t.net->AddBatchMatMulLayer(how),
             {t.net.input(t.info(x)), t.net.input(t.info(y, 2))},
             t.info(result, how.m_AdjointX || how.m_AdjointY ? 100 : 20));
  };
  multiply("of matrices", {}, {3, 4}, {4, 5}, {3, 5});
  multiply("of batches", {}, {2, 3, 4}, {2, 4, 5}, {2, 3, 5});
  multiply("broadcast", {}, {2, 1, 3, 4}, {1, 3, 4, 2}, {2, 3, 3, 2});

  multiply("of x transposed", {true, false}, {2, 4, 3}, {2, 4, 5}, {2, 3, 5});
  multiply("of y transposed", {false, true}, {2, 3, 4}, {2, 5, 4}, {2, 3, 5});
  multiply("of x's adjoint", {false, false, true, false}, {2, 3, 3}, {2, 3, 4}, {2, 3, 4});
  multiply("of y's adjoint", {true, false, false, true}, {2, 3}, {2, 2}, {3, 2});
  const DataLayout last = DataLayout::NHWC;
  multiply("in NHWC", {false, false, false, false, last, last}, {2, 3, 4, 2}, {2, 4, 5, 2}, {2, 3, 5, 2});
  multiply("transposed in NHWC", {false, true, false, false, last, last}, {1, 3, 4, 2}, {1, 5, 4, 2},
           {1, 3, 5, 2});
  t.finish("batch product by weights", t.net->AddBatchMatMulLayer({false, true}),
           {t.net.input(t.info({2, 3, 4})), t.net.constant_layer(t.net.constant(t.info({1, 5, 4})))},
           t.info({2, 3, 5}, 40));
}

// As parsers leave them: in float16 or quantised, behind a Dequantize.
void try_computed_weights(Trial& t) {
  if (t.type != DataType::Float16 && t.type != DataType::QAsymmS8) return;  // 23.08 gives zeros.
  const auto dequantized = [&](const TensorShape& shape) {
    return Net::join(t.net->AddDequantizeLayer(), {t.net.constant_layer(t.net.constant(t.info(shape)))},
                     floats(shape));
  };
  Convolution2dDescriptor how;
  how.m_BiasEnabled = true;
  how.m_DataLayout = DataLayout::NHWC;
  t.finish("convolution by computed weights", t.net->AddConvolution2dLayer(how),
           {t.net.input(floats({1, 3, 3, 2})), dequantized({3, 2, 2, 2}), dequantized({3})},
           floats({1, 2, 2, 3}));
  IOutputSlot* turned =
      Net::join(t.net->AddTransposeLayer(TransposeDescriptor({1, 0})), {dequantized({3, 4})}, floats({4, 3}));
  FullyConnectedDescriptor dense;
  dense.m_ConstantWeights = false;
  t.finish("fully connected by computed weights", t.net->AddFullyConnectedLayer(dense),
           {t.net.input(floats({2, 4})), turned}, floats({2, 3}));
}

void try_volumes(Trial& t) {
  const bool is_last = t.layout == DataLayout::NHWC;
  const auto volume = [&](unsigned int channels, unsigned int depth, unsigned int height, unsigned int width,
                          float reach) {
    return t.info(is_last ? TensorShape{1, depth, height, width, channels}
                          : TensorShape{1, channels, depth, height, width},
                  reach);
  };
  const TensorInfo x = volume(2, 4, 5, 3, 4);
  const auto uneven = [&](auto how) {
    how.m_PadFront = how.m_PadBottom = how.m_PadLeft = 1;
    how.m_StrideZ = how.m_StrideY = 2;
    how.m_StrideX = 1;
    how.m_DataLayout = is_last ? DataLayout::NDHWC : DataLayout::NCDHW;
    return how;
  };
  auto how = uneven(Convolution3dDescriptor());
  how.m_DilationX = 2;
  how.m_BiasEnabled = true;
  t.finish("convolution in 3d", t.net->AddConvolution3dLayer(how),
           {t.net.input(x), t.net.constant_layer(t.net.constant(t.info({2, 3, 2, 2, 3}))),
            t.net.constant_layer(t.net.constant(t.bias(3)))},
           volume(3, 2, 2, 2, 80));
  for (unsigned int i = 0; i < 6; ++i) {
    auto pool = uneven(Pooling3dDescriptor());
    pool.m_PoolType = static_cast<PoolingAlgorithm>(i / 2);
    pool.m_PaddingMethod = static_cast<PaddingMethod>(i % 2);
    pool.m_OutputShapeRounding = static_cast<OutputShapeRounding>(i % 3 == 0);
    pool.m_PoolDepth = pool.m_PoolWidth = 2;
    pool.m_PoolHeight = 3;
    const unsigned int count = i % 3 == 0 ? 3 : 2;
    t.apply("pool in 3d " + to_string(i), t.net->AddPooling3dLayer(pool), x, volume(2, count, count, 3, 4));
  }
}

void try_casts(Trial& t) {
  const TensorInfo x =
      t.type == DataType::Float32 || t.type == DataType::Float16 ? t.info({2, 9}) : t.info({2, 9}, 3);
  for (const DataType type :
       {DataType::Float32, DataType::Float16, DataType::QAsymmU8, DataType::QAsymmS8, DataType::Signed32}) {
    t.apply(std::string("cast to ") + GetDataTypeName(type) + " from", t.net->AddCastLayer(), x,
            Trial{type, t.layout}.info({2, 9}));
  }
}

void try_later_arithmetic(Trial& t) {
  const TensorInfo x = t.info({2, 3, 4});
  // These bytes are a positive number in every format.
  const auto positive = [&](const TensorInfo& info) {
    return t.net.input(info, Bytes(info.GetNumBytes(), t.type == DataType::QAsymmU8 ? 200 : 64));
  };
  for (int i = 0; i <= static_cast<int>(BinaryOperation::Power); ++i) {
    const auto operation = static_cast<BinaryOperation>(i);
    const TensorInfo row = t.info({3, 1});
    Slots sources{t.net.input(x)};
    sources.push_back(operation == BinaryOperation::Div || operation == BinaryOperation::Power
                          ? positive(row)
                          : t.net.input(row));
    if (operation == BinaryOperation::Power) std::swap(sources[0], sources[1]);
    t.finish("binary " + to_string(i), t.net->AddElementwiseBinaryLayer(operation), sources,
             t.info({2, 3, 4}, 20));
  }
  t.apply("sine", t.net->AddElementwiseUnaryLayer(UnaryOperation::Sin), x, t.info({2, 3, 4}, 2));
  t.apply("round up", t.net->AddElementwiseUnaryLayer(UnaryOperation::Ceil), x, x);
  if (!IsQuantizedType(t.type))
    t.finish("logarithm", t.net->AddElementwiseUnaryLayer(UnaryOperation::Log), {t.net.input(x, 0.5F)}, x);
}

void try_reduce(Trial& t) {
  const TensorInfo x = t.info({2, 3, 2});
  for (int i = 0; i <= static_cast<int>(ReduceOperation::Prod); ++i) {
    ReduceDescriptor how;
    how.m_ReduceOperation = static_cast<ReduceOperation>(i);
    how.m_vAxis = {2};
    t.apply("reduce " + to_string(i), t.net->AddReduceLayer(how), x, t.info({2, 3}, 16));
    if (how.m_ReduceOperation == ReduceOperation::Prod) continue;
    how.m_vAxis = {2, 0};
    how.m_KeepDims = true;
    t.apply("reduce and keep " + to_string(i), t.net->AddReduceLayer(how), x, t.info({1, 3, 1}, 16));
  }
  t.apply("reduce all", t.net->AddReduceLayer(ReduceDescriptor()), x, t.info({1}, 30));
}

void try_later_indexing(Trial& t) {
  const TensorInfo x = t.info({2, 3, 4});
  const auto apply = [&](const std::string& name, const auto& add, const TensorShape& shape) {
    t.net.finish(t.label(name), {add(t.info(shape))});
    if (x.IsQuantized()) t.net.finish(t.label("rescaling " + name), {add(t.rescaled(t.info(shape)))});
  };
  apply("gather by rows of indices",
        [&](const TensorInfo& y) {
          return Net::join(t.net->AddGatherNdLayer(),
                           {t.net.input(x), t.net.indices({3, 1, 2}, {1, 2, 0, 0, 1, 1})}, y);
        },
        {3, 1, 4});
  apply("tile",
        [&](const TensorInfo& y) {
          return Net::join(t.net->AddTileLayer(TileDescriptor({1, 2, 2})), {t.net.input(x)}, y);
        },
        {2, 6, 8});
  apply("reverse",
        [&](const TensorInfo& y) {
          const ConstTensor axes = t.net.constant(integers({2}), bytes_of<int32_t>({-1, 0}));
          return Net::join(t.net->AddReverseV2Layer(), {t.net.input(x), t.net.constant_layer(axes)}, y);
        },
        {2, 3, 4});
  t.finish("reverse by an input", t.net->AddReverseV2Layer(), {t.net.input(x), t.net.indices({1}, {1})}, x);
  t.apply("shape", t.net->AddShapeLayer(), x, integers({3}));
  if (t.type == DataType::Signed32) return;
  apply("shuffle",
        [&](const TensorInfo& y) {
          return Net::join(t.net->AddChannelShuffleLayer(ChannelShuffleDescriptor(2, 1)),
                           {t.net.input(t.info({2, 6, 2}))}, y);
        },
        {2, 6, 2});
  for (const PaddingMode mode : {PaddingMode::Reflect, PaddingMode::Symmetric}) {
    apply("mirror " + to_string(static_cast<int>(mode)),
          [&](const TensorInfo& y) {
            return Net::join(t.net->AddPadLayer(PadDescriptor({{0, 0}, {2, 0}, {1, 3}}, 0, mode)),
                             {t.net.input(x)}, y);
          },
          {2, 5, 8});
  }
}

// Blocks along one axis.
void try_rows_of_blocks(Trial& t) {
  const auto rows = [&](unsigned int count, unsigned int length) {
    return t.info(t.layout == DataLayout::NHWC ? TensorShape{count, length, 2}
                                               : TensorShape{count, 2, length});
  };
  SpaceToBatchNdDescriptor scatter({3}, {{2, 1}});
  BatchToSpaceNdDescriptor gather({3}, {{2, 1}});
  scatter.m_DataLayout = gather.m_DataLayout = t.layout;
  t.apply("space to batch in 1d", t.net->AddSpaceToBatchNdLayer(scatter), rows(2, 6), rows(6, 3));
  t.apply("batch to space in 1d", t.net->AddBatchToSpaceNdLayer(gather), rows(6, 3), rows(2, 6));
}

void try_later_oddments() {
  Net net;
  const TensorInfo flags({2, 9}, DataType::Boolean);
  for (const auto operation : {LogicalBinaryOperation::LogicalAnd, LogicalBinaryOperation::LogicalOr}) {
    net.finish("logical " + to_string(static_cast<int>(operation)), net->AddLogicalBinaryLayer(operation),
               {net.input(flags), net.input({{1, 9}, DataType::Boolean})}, flags);
  }
  net.finish("logical not", net->AddElementwiseUnaryLayer(UnaryOperation::LogicalNot), {net.input(flags)},
             flags);

  ArgMinMaxDescriptor wide;
  wide.m_Output_Type = DataType::Signed64;
  net.finish("argmin to Signed64", net->AddArgMinMaxLayer(wide), {net.input(floats({2, 9}))},
             {{2}, DataType::Signed64});

  IConnectableLayer* sum = net->AddElementwiseBinaryLayer(BinaryOperation::Add);
  IOutputSlot* result =
      Net::join(sum, {net.input(floats({2, 3, 4})), net.input(floats({4}))}, floats({2, 3, 4}));
  sum->GetInputSlot(1).SetTensorInfo(floats({1, 1, 4}));
  net.finish("slot with more axes", {result});
  IConnectableLayer* dense = net->AddFullyConnectedLayer(FullyConnectedDescriptor());
  result = Net::join(dense, {net.input(floats({2, 3, 4})), net.constant_layer(net.constant(floats({4, 5})))},
                     floats({6, 5}));
  dense->GetInputSlot(0).SetTensorInfo(floats({6, 4}));
  net.finish("slot with fewer axes", {result});
}

}  // namespace
#endif

void try_later() {
#if SINCE_23_08
  try_in_each_type({try_volumes, try_rows_of_blocks}, {try_batch_products, try_computed_weights, try_casts,
                                                       try_later_arithmetic, try_reduce, try_later_indexing});
  Trial whole{DataType::Signed32, DataLayout::NCHW};
  for (const auto attempt : {try_casts, try_reduce, try_later_indexing}) attempt(whole);
  try_later_oddments();
#endif
}
