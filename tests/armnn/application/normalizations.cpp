// Trials of normalisations and reductions.
#include "application.hpp"

namespace {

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

void try_image_normalizations(Trial& t) {
  const TensorInfo x = t.image(5, 3, 4);
  for (const unsigned int size : {3, 4, 7}) {
    NormalizationDescriptor how;
    how.m_NormSize = size;
    how.m_Alpha = 0.3F;
    how.m_Beta = 0.75F;
    how.m_K = 2;
    how.m_DataLayout = t.layout;
    t.apply("across " + to_string(size), t.net->AddNormalizationLayer(how), x, x);
    if (size == 3 && x.IsQuantized())
      t.apply("rescaling across", t.net->AddNormalizationLayer(how), x, t.rescaled(x));
    how.m_NormChannelType = NormalizationAlgorithmChannel::Within;
    t.apply("within " + to_string(size), t.net->AddNormalizationLayer(how), x, x);
  }
  L2NormalizationDescriptor unit;
  unit.m_DataLayout = t.layout;
  for (const TensorShape& shape : {x.GetShape(), TensorShape{3, 2, 5}, TensorShape{3, 5}, TensorShape{5}}) {
    t.apply("L2 of rank " + to_string(shape.GetNumDimensions()), t.net->AddL2NormalizationLayer(unit),
            t.info(shape), t.info(shape, 2));
  }
  unit.m_Eps = 25;
  t.apply("L2 with a floor", t.net->AddL2NormalizationLayer(unit), x, t.image(5, 3, 4, 2));
  if (IsQuantizedType(t.type)) return;
  InstanceNormalizationDescriptor instance;
  instance.m_Gamma = 1.5F;
  instance.m_Beta = -0.5F;
  instance.m_Eps = 0.125F;
  instance.m_DataLayout = t.layout;
  t.apply("instance normalisation", t.net->AddInstanceNormalizationLayer(instance), x, x);
}

void try_log_softmax(Trial& t) {
  if (IsQuantizedType(t.type)) return;
  const TensorInfo x = t.info({2, 3, 9});
  LogSoftmaxDescriptor how;
  t.apply("log softmax", t.net->AddLogSoftmaxLayer(how), x, x);
  how.m_Axis = 1;
  how.m_Beta = 2;
  t.apply("log softmax 1", t.net->AddLogSoftmaxLayer(how), x, x);
}

void try_extremes(Trial& t) {
  for (const auto function : {ArgMinMaxFunction::Min, ArgMinMaxFunction::Max}) {
    const std::string name = function == ArgMinMaxFunction::Min ? "argmin " : "argmax ";
    ArgMinMaxDescriptor how;
    how.m_Function = function;
    how.m_Axis = -1;
    t.apply(name + "last", t.net->AddArgMinMaxLayer(how), t.info({2, 3, 9}), integers({2, 3}));
    t.apply(name + "of a row", t.net->AddArgMinMaxLayer(how), t.info({9}), integers({1}));
    const TensorInfo level = t.info({2, 3});
    t.finish(name + "of ties", t.net->AddArgMinMaxLayer(how),
             {t.net.input(level, Bytes(level.GetNumBytes(), 3))}, integers({2}));
    how.m_Axis = 1;
    t.apply(name + "inside", t.net->AddArgMinMaxLayer(how), t.info({2, 5, 3, 2}), integers({2, 3, 2}));
  }
}

}  // namespace

void try_normalizations() {
  try_in_each_type({try_batch_normalization, try_image_normalizations},
                   {try_reductions, try_log_softmax, try_extremes});
  Trial whole{DataType::Signed32, DataLayout::NCHW};
  try_extremes(whole);
}
