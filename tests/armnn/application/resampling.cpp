// Trials of pools and resizes.
#include "application.hpp"

namespace {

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
  Pooling2dDescriptor global;
  global.m_PoolType = PoolingAlgorithm::Average;
  global.m_PoolHeight = 3;
  global.m_PoolWidth = 4;
  global.m_DataLayout = t.layout;
  t.apply("pool without strides", t.net->AddPooling2dLayer(global), t.image(3, 3, 4), t.image(3, 1, 1));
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

}  // namespace

void try_resampling() { try_in_each_type({try_pools, try_resizes}, {}); }
