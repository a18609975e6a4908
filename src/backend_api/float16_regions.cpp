#include "backend_api/float16_regions.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend_api/values.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/pad.hpp"
#include "ops/op.hpp"

namespace marquet {
namespace {

using FusedKind = FusedOp::Kind;

// Whether float16 keeps the constant's largest magnitude to full precision.
bool suits_halves(const Constant& constant) {
  constexpr int64_t kMostScanned = 4096;
  constexpr float kLeastNormal = 0x1p-14F;
  constexpr float kLargest = 65504;
  if (constant.count() > kMostScanned) return false;
  float largest = 0;
  for (const float number : floats_of(constant)) largest = std::max(largest, std::abs(number));
  return largest == 0 || (largest >= kLeastNormal && largest <= kLargest);
}

}  // namespace

bool has_floats(const Graph& graph, ValueId value) {
  return (is_f32(graph, value) || graph.type(value).dtype == DType::kFloat16) &&
         graph.type(value).count() > 0;
}

bool keeps_halves(const Graph& graph, const Node& node) {
  if (node.def->is(kReshapes) || node.def->is(kWindows)) return true;
  // In three dimensions, a first step would store sums that are not yet divided.
  if (node.op == Op::kAveragePool) return graph.type(node.inputs[0]).rank() <= 4;
  if (node.op == Op::kPad) return pad_value_of(graph, node) == 0.0;
  if (node.op == Op::kResize) return node.text("coordinate_transformation_mode") != "tf_crop_and_resize";
  return node.outputs.size() == 1 && is_one_of(node.op, {Op::kMaxPool, Op::kGather, Op::kExpand, Op::kTile,
                                                         Op::kDepthToSpace, Op::kSpaceToDepth});
}

bool has_half_form(const Graph& graph, const Node& node) {
  if (node.outputs.size() != 1 || !has_floats(graph, node.outputs[0])) return false;
  if (activation_of(graph, node)) return has_floats(graph, node.inputs[0]);
  const auto fits = [&](ValueId value) {
    return has_floats(graph, value) &&
           (graph.constant(value) == nullptr || suits_halves(*graph.constant(value)));
  };
  // A square is what a norm is made from, and is the first to overflow.
  return is_one_of(node.op, {Op::kAdd, Op::kSub, Op::kMul, Op::kMin, Op::kMax, Op::kPRelu}) &&
         node.inputs.size() == 2 && node.inputs[0] != node.inputs[1] &&
         std::ranges::all_of(node.inputs, fits);
}

bool matmul_writes_halves(const ProductGroup& group) {
  return group.epilogue.find(FusedKind::kResidual) == nullptr &&
         group.epilogue.find(FusedKind::kLateResidual) == nullptr;
}

Float16Regions::Float16Regions(const Lowering& lowering)
    : lowering_(lowering),
      graph_(lowering.graph()),
      parents_(graph_.values.size() + 1),
      floats_(static_cast<ValueId>(graph_.values.size())) {
  std::iota(parents_.begin(), parents_.end(), 0);
}

ValueId Float16Regions::root_of(ValueId value) {
  while (parents_[value] != value) value = parents_[value] = parents_[parents_[value]];
  return value;
}

void Float16Regions::tie(ValueId a, ValueId b) {
  if (a != kNone && b != kNone) parents_[root_of(a)] = root_of(b);
}

void Float16Regions::tie_moved(const Node& node) {
  for (size_t i = 0; i < node.inputs.size(); ++i)
    tie(node.inputs[i], i == 0 || node.op == Op::kConcat ? node.outputs[0] : floats_);
  for (const ValueId output : node.outputs) tie(output, node.outputs[0]);
}

void Float16Regions::tie_epilogue(const ProductGroup& group) {
  for (const FusedOp& op : group.epilogue)
    tie(op.operand,
        op.kind == FusedKind::kResidual || op.kind == FusedKind::kLateResidual ? group.result : floats_);
}

// Keeps in float32 what is not the partition's own.
void Float16Regions::keep_shared(const Node& node) {
  const Uses& uses = lowering_.uses();
  const auto is_ours = [&](NodeId id) { return lowering_.is_open(id); };
  for (const ValueId value : node.inputs) {
    if (value != kNone && !is_ours(uses.producer(value))) keep_f32(value);
  }
  for (const ValueId value : node.outputs) {
    if (!is_f32(graph_, value) || uses.is_output(value) ||
        !std::ranges::all_of(uses.consumers(value), is_ours))
      keep_f32(value);
  }
}

std::vector<ValueId> Float16Regions::halves() {
  for (const NodeId id : lowering_.nodes()) keep_shared(graph_.nodes[id]);
  std::vector<ValueId> values;
  for (const NodeId id : lowering_.nodes()) {
    std::ranges::copy_if(graph_.nodes[id].outputs, std::back_inserter(values),
                         [&](ValueId value) { return root_of(value) != root_of(floats_); });
  }
  return values;
}

}  // namespace marquet
