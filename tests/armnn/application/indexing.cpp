// Trials of the layers that pick elements by their indices, and of those that deal in shapes.
#include "application.hpp"

namespace {

void try_slices(Trial& t) {
  if (t.type == DataType::Float16) return;  // CpuRef lacks them.
  const TensorInfo x = t.info({2, 3, 4, 5});
  t.apply("slice", t.net->AddSliceLayer(SliceDescriptor({1, 0, 1, 2}, {1, 3, 2, 3})), x,
          t.info({1, 3, 2, 3}));
  t.apply("slice of a row", t.net->AddSliceLayer(SliceDescriptor({3}, {4})), t.info({9}), t.info({4}));

  const auto strided = [&](const std::string& name, const StridedSliceDescriptor& how,
                           const TensorShape& shape) {
    t.apply("strided slice " + name, t.net->AddStridedSliceLayer(how), x, t.info(shape));
  };
  strided("forwards", {{0, 1, -3, 0}, {2, 99, -1, 5}, {1, 1, 1, 2}}, {2, 2, 2, 3});
  strided("backwards", {{1, -1, 99, 4}, {0, -99, 0, 0}, {-1, -1, -2, -3}}, {1, 3, 2, 2});
  StridedSliceDescriptor masked({1, 1, 1, 1}, {1, 2, 2, 3}, {1, -1, 2, -1});
  masked.m_BeginMask = 0b0011;
  masked.m_EndMask = 0b1110;
  strided("with masks", masked, {1, 3, 2, 2});
  StridedSliceDescriptor shrunk({1, 0, -1, 0}, {2, 3, 0, 4}, {1, 1, 1, 2});
  shrunk.m_ShrinkAxisMask = 0b0101;
  strided("that drops axes", shrunk, {3, 2});
  StridedSliceDescriptor single({1, 2, 3, 4}, {2, 3, 4, 5}, {1, 1, 1, 1});
  single.m_ShrinkAxisMask = 0b1111;
  strided("to one element", single, {1});
}

void try_gathers(Trial& t) {
  const TensorInfo x = t.info({4, 3, 2});
  t.finish("gather", t.net->AddGatherLayer(GatherDescriptor(0)),
           {t.net.input(x), t.net.indices({2, 2}, {3, 0, 1, 3})}, t.info({2, 2, 3, 2}));
  t.finish("gather from a table", t.net->AddGatherLayer(GatherDescriptor(0)),
           {t.net.constant_layer(t.net.constant(x)), t.net.indices({3}, {2, 0, 1})}, t.info({3, 3, 2}));
#if SINCE_23_08  // 20.08 ignores the axis.
  t.finish("gather inside", t.net->AddGatherLayer(GatherDescriptor(1)),
           {t.net.input(x), t.net.indices({2}, {2, 0})}, t.info({4, 2, 2}));
  t.finish("gather last", t.net->AddGatherLayer(GatherDescriptor(-1)),
           {t.net.input(x), t.net.indices({1, 3}, {1, 0, 1})}, t.info({4, 3, 1, 3}));
#endif
}

void try_shapes(Trial& t) {
  t.apply("rank", t.net->AddRankLayer(), t.info({2, 1, 3}), integers(TensorShape(Dimensionality::Scalar)));
  if (IsQuantizedType(t.type)) return;
  const TensorInfo three = integers({3});
  t.net.finish(t.label("fill"),
               {Net::join(t.net->AddFillLayer(FillDescriptor(-2.75F)),
                          {t.net.constant_layer(t.net.constant(three, bytes_of<int32_t>({2, 1, 3})))},
                          t.info({2, 1, 3})),
                t.net.input(three)});
  t.finish("fill by an input", t.net->AddFillLayer(FillDescriptor(7)), {t.net.indices({4}, {2, 1, 3, 2})},
           t.info({2, 1, 3, 2}));
}

}  // namespace

void try_indexing() {
  try_in_each_type({}, {try_slices, try_gathers, try_shapes});
  Trial whole{DataType::Signed32, DataLayout::NCHW};
  try_gathers(whole);
  try_shapes(whole);
}
