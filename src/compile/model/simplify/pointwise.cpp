// A 1x1 convolution and a weighted mean over pixels commute, so the convolution goes where pixels are fewer.
// They don't commute to the bit, so it stays if its weights are round numbers, whose sums can be exact.

#include <algorithm>

#include "compile/model/simplify/rules.hpp"
#include "ops/geometry/resize.hpp"

namespace marquet {
namespace {

bool is_all(std::span<const int64_t> values, int64_t wanted) {
  return std::all_of(values.begin(), values.end(), [&](int64_t value) { return value == wanted; });
}

// One that reads each pixel once, with constant weights.
bool is_pointwise(const Rewriter& rewriter, const Node& node) {
  return node.op == Op::kConv && is_plain_float(rewriter.graph, node) &&
         rewriter.graph.constant(node.inputs[1]) &&
         is_all(std::span(rewriter.type(node.inputs[1]).shape).subspan(2), 1) &&
         is_all(node.integers("strides"), 1) && is_all(node.integers("pads"), 0);
}

bool may_be_exact(const Rewriter& rewriter, const Node& conv) {
  return has_round_numbers(*rewriter.graph.constant(conv.inputs[1]));
}

// Whether a Resize leaves this axis as it is, whatever its size.
bool keeps_axis(const Rewriter& rewriter, const Node& resize, int axis, int rank) {
  const std::span<const int64_t> axes = resize.integers("axes");
  if (!axes.empty()) {
    return std::none_of(axes.begin(), axes.end(),
                        [&](int64_t given) { return normalize_axis(given, rank) == axis; });
  }
  const Constant* scales = rewriter.graph.constant(resize.input(2));
  return scales != nullptr && scales->dtype() == DType::kFloat32 && scales->count() == rank &&
         scales->tensor().data<float>()[axis] == 1;
}

// Applies the offered node first, and the one that made its input to the result.
bool swap_order(Rewriter& rewriter, Node& offered, Node earlier) {
  std::vector<ValueId> inputs = offered.inputs;
  inputs[0] = earlier.inputs[0];
  earlier.inputs[0] = rewriter.rebuild(offered, std::move(inputs));
  return rewriter.replace(offered, rewriter.rebuild(earlier, earlier.inputs));
}

}  // namespace

bool pool_before_pointwise(Rewriter& rewriter, Node& node) {
  const Node* conv = node.op == Op::kAveragePool ? rewriter.producer(node.inputs[0], Op::kConv) : nullptr;
  if (!conv || !is_pointwise(rewriter, *conv) || !rewriter.has_one_reader(node.inputs[0]) ||
      !is_plain_float(rewriter.graph, node) ||
      node.integer("channels_last") != conv->integer("channels_last")) {
    return false;
  }
  // Padding that counts would thin the bias out.
  const std::string_view auto_pad = node.text("auto_pad");
  const bool is_padded = !is_all(node.integers("pads"), 0) || (auto_pad != "NOTSET" && auto_pad != "VALID");
  return !is_padded && !is_all(node.integers("strides"), 1) && !may_be_exact(rewriter, *conv) &&
         swap_order(rewriter, node, *conv);
}

bool pointwise_before_resize(Rewriter& rewriter, Node& node) {
  const Node* resize =
      is_pointwise(rewriter, node) ? rewriter.producer(node.inputs[0], Op::kResize) : nullptr;
  if (!resize || !rewriter.has_one_reader(node.inputs[0]) || rewriter.type(resize->inputs[0]).quantization ||
      resize->text("coordinate_transformation_mode") == "tf_crop_and_resize") {
    return false;
  }
  if (resize_mode_of(*resize) != ResizeMode::kNearest && may_be_exact(rewriter, node)) return false;
  const TensorType& before = rewriter.type(resize->inputs[0]);
  const TensorType& after = rewriter.type(node.inputs[0]);
  if (!before.is_static() || !after.is_static() || after.count() < 2 * before.count()) return false;
  const int channel = node.integer("channels_last") != 0 ? after.rank() - 1 : 1;
  return rewriter.type(node.outputs[0]).count() <= after.count() &&
         keeps_axis(rewriter, *resize, channel, after.rank()) && swap_order(rewriter, node, *resize);
}

}  // namespace marquet
