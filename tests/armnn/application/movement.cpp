// Trials of the layers that rearrange, join or pad their inputs.
#include "application.hpp"

namespace {

void try_rearrangements(Trial& t) {
  const TensorInfo x = t.info({2, 3, 4, 5});
  t.finish("reshape", t.net->AddReshapeLayer(ReshapeDescriptor({6, 20})), {t.net.input(x)}, t.info({6, 20}));
  t.finish("transpose", t.net->AddTransposeLayer(TransposeDescriptor({0, 2, 3, 1})), {t.net.input(x)},
           t.info({2, 4, 5, 3}));
  t.finish("permute", t.net->AddPermuteLayer(PermuteDescriptor({0, 2, 3, 1})), {t.net.input(x)},
           t.info({2, 5, 3, 4}));
  t.finish("pad", t.net->AddPadLayer(PadDescriptor({{0, 0}, {1, 0}, {0, 2}, {1, 1}}, 3)), {t.net.input(x)},
           t.info({2, 4, 6, 7}));

  ViewsDescriptor views(2, 4);
  for (unsigned int axis = 0; axis < 4; ++axis) {
    views.SetViewSize(0, axis, axis == 2 ? 1 : x.GetShape()[axis]);
    views.SetViewSize(1, axis, axis == 2 ? 3 : x.GetShape()[axis]);
  }
  views.SetViewOriginCoord(1, 2, 1);
  IConnectableLayer* splitter = t.net->AddSplitterLayer(views);
  splitter->GetOutputSlot(1).SetTensorInfo(t.info({2, 3, 3, 5}));
  t.net.finish(t.label("splitter"),
               {Net::join(splitter, {t.net.input(x)}, t.info({2, 3, 1, 5})), &splitter->GetOutputSlot(1)});

  for (unsigned int axis = 0; axis < 4; ++axis) {
    std::vector<TensorShape> shapes(2, x.GetShape());
    TensorShape whole = x.GetShape();
    whole[axis] += shapes[1][axis] = 2;
    t.finish("concat " + to_string(axis),
             t.net->AddConcatLayer(CreateDescriptorForConcatenation(shapes.begin(), shapes.end(), axis)),
             {t.net.input(x), t.net.input(t.info(shapes[1], 2))}, t.info(whole));
  }
}

// With another scale for the result, some layers convert the values and some copy the bytes.
void try_other_scales(Trial& t) {
  if (!IsQuantizedType(t.type)) return;
  const TensorInfo x = t.info({2, 3, 4});
  const auto apply = [&](const std::string& name, IConnectableLayer* layer, const TensorShape& shape) {
    t.apply("rescaling " + name, layer, x, t.rescaled(t.info(shape)));
  };
  apply("reshape", t.net->AddReshapeLayer(ReshapeDescriptor({6, 4})), {6, 4});
  apply("transpose", t.net->AddTransposeLayer(TransposeDescriptor({2, 0, 1})), {4, 2, 3});
  apply("permute", t.net->AddPermuteLayer(PermuteDescriptor({2, 0, 1})), {3, 4, 2});
  apply("pad", t.net->AddPadLayer(PadDescriptor({{0, 0}, {1, 0}, {0, 2}}, 3)), {2, 4, 6});
  apply("slice", t.net->AddSliceLayer(SliceDescriptor({0, 1, 1}, {2, 2, 3})), {2, 2, 3});

  apply("stack", t.net->AddStackLayer(StackDescriptor(1, 1, x.GetShape())), {2, 1, 3, 4});
  ViewsDescriptor view(1, 3);
  for (unsigned int axis = 0; axis < 3; ++axis) view.SetViewSize(0, axis, 2);
  apply("splitter", t.net->AddSplitterLayer(view), {2, 2, 2});
  t.finish("rescaling gather", t.net->AddGatherLayer(GatherDescriptor(0)),
           {t.net.input(x), t.net.indices({1}, {1})}, t.rescaled(t.info({1, 3, 4})));
  t.net.finish(t.label("rescaling constant"),
               {Net::join(t.net->AddConstantLayer(t.net.constant(x)), {}, t.rescaled(x)), t.net.input(x)});
}

void try_blocks(Trial& t) {
  SpaceToBatchNdDescriptor scatter({2, 3}, {{1, 0}, {2, 1}});
  scatter.m_DataLayout = t.layout;
  BatchToSpaceNdDescriptor gather({2, 3}, {{1, 0}, {2, 1}});
  gather.m_DataLayout = t.layout;
  const SpaceToDepthDescriptor depth(2, t.layout);
  const auto apply = [&](const std::string& name, const auto& add, const TensorInfo& x, const TensorInfo& y) {
    t.apply(name, add(), x, y);
    if (x.IsQuantized()) t.apply("rescaling " + name, add(), x, t.rescaled(y));
  };
  apply(
      "space to batch", [&] { return t.net->AddSpaceToBatchNdLayer(scatter); }, t.image(2, 3, 3),
      t.images(12, 2, 2, 2));
  apply(
      "batch to space", [&] { return t.net->AddBatchToSpaceNdLayer(gather); }, t.images(12, 2, 2, 2),
      t.image(2, 3, 3));
  apply(
      "space to depth", [&] { return t.net->AddSpaceToDepthLayer(depth); }, t.image(3, 2, 4),
      t.image(12, 1, 2));
  apply(
      "depth to space", [&] { return t.net->AddDepthToSpaceLayer(depth); }, t.image(12, 1, 2),
      t.image(3, 2, 4));
}

void try_joins(Trial& t) {
  const TensorInfo x = t.info({2, 3, 4});
  const TensorShape stacked[] = {{3, 2, 3, 4}, {2, 3, 3, 4}, {2, 3, 3, 4}, {2, 3, 4, 3}};
  for (const unsigned int axis : {0, 1, 3}) {
    // 20.08 takes any other type for float32, and writes past its end.
    if (!SINCE_23_08 && axis == 0 && t.type != DataType::Float32) continue;
    t.finish("stack " + to_string(axis), t.net->AddStackLayer(StackDescriptor(axis, 3, x.GetShape())),
             {t.net.input(x), t.net.input(x), t.net.input(x)}, t.info(stacked[axis]));
  }

  // Two small views lie beside a tall one.
  OriginsDescriptor grid(3, 2);
  grid.SetViewOriginCoord(0, 1, 2);
  grid.SetViewOriginCoord(2, 0, 1);
  t.finish("concat in a grid", t.net->AddConcatLayer(grid),
           {t.net.input(t.info({4, 3})), t.net.input(t.info({1, 2})), t.net.input(t.info({3, 2}, 2))},
           t.info({4, 5}));
  OriginsDescriptor backwards(2, 2);
  backwards.SetViewOriginCoord(0, 1, 2);
  t.finish("concat backwards", t.net->AddConcatLayer(backwards),
           {t.net.input(t.info({4, 3})), t.net.input(t.info({4, 2}))}, t.info({4, 5}));
}

}  // namespace

void try_movement() { try_in_each_type({try_blocks}, {try_rearrangements, try_other_scales, try_joins}); }
