// PyTorch writes a group normalisation as an instance normalisation between two reshapes, which would force
// a channels-last image back into planes.

#include "compile/model/simplify/rules.hpp"
#include "graph/convert.hpp"

namespace marquet {
namespace {

bool keeps_batch(const Rewriter& rewriter, const Node& reshape) {
  const int64_t batch = rewriter.type(reshape.inputs[0]).shape[0];
  if (batch != kUnknown && batch == rewriter.type(reshape.outputs[0]).shape[0]) return true;
  const Constant* sizes = rewriter.graph.constant(reshape.inputs[1]);
  return sizes != nullptr && reshape.integer("allowzero") == 0 && integers_of(*sizes)[0] == 0;
}

bool restores_shape(const Rewriter& rewriter, const Node& reshape, ValueId x) {
  if (rewriter.type(x).is_static() && rewriter.type(x).shape == rewriter.type(reshape.outputs[0]).shape)
    return true;
  const Node* shape = rewriter.producer(reshape.inputs[1], Op::kShape);
  return shape != nullptr && shape->inputs[0] == x && shape->integer("start") == 0 &&
         !shape->attribute("end");
}

}  // namespace

bool recognize_group_normalization(Rewriter& rewriter, Node& node) {
  constexpr int64_t kMostChannels = 1 << 16;
  const Node* norm =
      node.op == Op::kReshape ? rewriter.producer(node.inputs[0], Op::kInstanceNormalization) : nullptr;
  const Node* grouping = norm ? rewriter.producer(norm->inputs[0], Op::kReshape) : nullptr;
  if (!grouping || !rewriter.has_one_reader(node.inputs[0])) return false;
  const ValueId x = grouping->inputs[0];
  const Constant* parameters[] = {rewriter.graph.constant(norm->inputs[1]),
                                  rewriter.graph.constant(norm->inputs[2])};
  if (rewriter.type(x).dtype != DType::kFloat32 || !is_plain_float(rewriter.graph, *norm) || !parameters[0] ||
      !parameters[1] || rewriter.type(x).rank() < 3 || rewriter.type(norm->inputs[0]).rank() < 3) {
    return false;
  }
  const int64_t groups = rewriter.type(norm->inputs[0]).shape[1];
  const int64_t channels = rewriter.type(x).shape[1];
  if (groups < 1 || channels < 1 || channels > kMostChannels || channels % groups != 0 ||
      !keeps_batch(rewriter, *grouping) || !restores_shape(rewriter, node, x)) {
    return false;
  }
  Attributes attributes = norm->attributes;
  attributes.emplace_back("num_groups", groups);
  const std::vector<float> by_group[] = {floats_of(*parameters[0]), floats_of(*parameters[1])};
  std::vector<ValueId> inputs{x};
  for (const std::vector<float>& values : by_group) {
    Tensor by_channel(DType::kFloat32, {channels});
    for (int64_t c = 0; c < channels; ++c)
      by_channel.mutable_data<float>()[c] = values[c / (channels / groups)];
    inputs.push_back(rewriter.build.constant(std::move(by_channel)));
  }
  return rewriter.replace(
      node, rewriter.build.op(Op::kGroupNormalization, std::move(inputs), std::move(attributes)));
}

}  // namespace marquet
