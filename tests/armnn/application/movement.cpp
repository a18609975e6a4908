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

}  // namespace

void try_movement() { try_in_each_type({}, {try_rearrangements}); }
