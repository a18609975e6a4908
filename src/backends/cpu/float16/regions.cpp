#include "backends/cpu/float16/regions.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/conv/conv_node.hpp"
#include "backends/cpu/float16/convolutions.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/pad.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

using Kind = FusedOp::Kind;

bool is_real(const Graph& graph, ValueId value) {
  return (is_f32(graph, value) || graph.type(value).dtype == DType::kFloat16) &&
         graph.type(value).count() > 0;
}

// Weights in blocks are smaller as they are.
bool is_f32_constant(const Graph& graph, ValueId value) {
  const Constant* constant = graph.constant(value);
  return constant != nullptr && is_f32(graph, value) && constant->count() > 0 &&
         constant->encoding() != Encoding::kBlocks;
}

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

bool has_half_form(const Graph& graph, const Node& node) {
  if (node.outputs.size() != 1 || !is_real(graph, node.outputs[0])) return false;
  if (activation_of(graph, node)) return is_real(graph, node.inputs[0]);
  const auto fits = [&](ValueId value) {
    return is_real(graph, value) &&
           (graph.constant(value) == nullptr || suits_halves(*graph.constant(value)));
  };
  // A square is what a norm is made from, and is the first to overflow.
  return is_one_of(node.op, {Op::kAdd, Op::kSub, Op::kMul, Op::kMin, Op::kMax, Op::kPRelu}) &&
         node.inputs.size() == 2 && node.inputs[0] != node.inputs[1] &&
         std::ranges::all_of(node.inputs, fits);
}

// A residual stream keeps float32: it is a long sum, and a transformer's has outliers.
bool matmul_writes_halves(const ProductGroup& group) {
  return group.epilogue.find(Kind::kResidual) == nullptr &&
         group.epilogue.find(Kind::kLateResidual) == nullptr;
}

class Regions {
 public:
  explicit Regions(const Lowering& lowering)
      : lowering_(lowering),
        graph_(lowering.graph()),
        parents_(graph_.values.size() + 1),
        floats_(std::ssize(graph_.values)) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  std::vector<ValueId> find() {
    for (const NodeId id : lowering_.nodes()) {
      const Group* group = lowering_.group(id);
      if (group == nullptr || group->kind == Group::Kind::kShuffle) {
        add_node(id);
      } else if (group->main() == id) {
        add_group(*group);
      }
      keep_shared(graph_.nodes[id]);
    }
    std::vector<ValueId> halves;
    for (const NodeId id : lowering_.nodes()) {
      std::ranges::copy_if(graph_.nodes[id].outputs, std::back_inserter(halves),
                           [&](ValueId value) { return root_of(value) != root_of(floats_); });
    }
    return halves;
  }

 private:
  ValueId root_of(ValueId value) {
    while (parents_[value] != value) value = parents_[value] = parents_[parents_[value]];
    return value;
  }
  void tie(ValueId a, ValueId b) {
    if (a != kNone && b != kNone) parents_[root_of(a)] = root_of(b);
  }
  void keep_f32(ValueId value) { tie(value, floats_); }

  // Keeps in float32 what is not the partition's own.
  void keep_shared(const Node& node) {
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

  // Keeps the nodes' operands in float32, but for those that `is_dealt_with`.
  template <class Predicate>
  void keep_others(std::span<const NodeId> nodes, Predicate is_dealt_with) {
    for (const NodeId id : nodes) {
      for (const std::vector<ValueId>* operands : {&graph_.nodes[id].inputs, &graph_.nodes[id].outputs}) {
        for (const ValueId value : *operands) {
          if (value != kNone && !is_dealt_with(value)) keep_f32(value);
        }
      }
    }
  }

  void add_node(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (is_product(node.op)) return add_group(ProductGroup(graph_, id));
    if (keeps_halves(graph_, node)) {
      for (size_t i = 0; i < node.inputs.size(); ++i)
        tie(node.inputs[i], i == 0 || node.op == Op::kConcat ? node.outputs[0] : floats_);
      for (const ValueId output : node.outputs) tie(output, node.outputs[0]);
    } else if (node.def->is(kElementwise)) {
      add_group(ElementwiseGroup(graph_, id));
    } else {
      // A mean is summed, and written, in float32.
      keep_others({&id, 1},
                  [&](ValueId value) { return node.op == Op::kReduceMean && value == node.inputs[0]; });
    }
  }

  void add_group(const Group& group) {
    if (const auto* product = group.as<ProductGroup>(); product != nullptr && add_product(*product)) return;
    const bool ties = group.kind == Group::Kind::kElementwise && elementwise_has_half_form(graph_, group);
    // Constants and what is broadcast are small, and are rounded as they are read.
    keep_others(group.nodes, [&](ValueId value) {
      if (!ties || graph_.constant(value) != nullptr ||
          graph_.type(value).shape != graph_.type(group.result).shape)
        return false;
      tie(value, group.result);
      return true;
    });
  }

  bool add_product(const ProductGroup& group) {
    const Node& main = graph_.nodes[group.main()];
    const bool is_matmul = main.op == Op::kMatMul;
    const HalfForm form = !is_matmul                              ? half_form_of_convolution(lowering_, group)
                          : matmul_reads_halves(lowering_, group) ? HalfForm::kDense
                                                                  : HalfForm::kNone;
    if (form == HalfForm::kNone) return false;
    if (form == HalfForm::kDepthwise) tie(group.input, group.result);
    if (is_matmul && !matmul_writes_halves(group)) keep_f32(group.result);
    for (size_t i = 1; i < main.inputs.size(); ++i) keep_f32(main.inputs[i]);
    for (const FusedOp& op : group.prologue) keep_f32(op.operand);
    for (const FusedOp& op : group.epilogue)
      tie(op.operand, op.kind == Kind::kResidual || op.kind == Kind::kLateResidual ? group.result : floats_);
    // What passes between its nodes is never stored, but has the type of its side.
    for (const NodeId id : group.nodes)
      tie(graph_.nodes[id].outputs[0], id < group.main() ? group.input : group.result);
    return true;
  }

  const Lowering& lowering_;
  const Graph& graph_;
  std::vector<ValueId> parents_;
  ValueId floats_;  // Stands for the regions that stay float32.
};

}  // namespace

std::vector<ValueId> float16_regions(const Lowering& lowering, const Target& target) {
  return float16_kernels_for(target) == nullptr ? std::vector<ValueId>() : Regions(lowering).find();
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

HalfForm half_form_of_convolution(const Lowering& lowering, const ProductGroup& group) {
  const Graph& graph = lowering.graph();
  const Node& node = lowering.node(group.main());
  if (!is_one_of(node.op, {Op::kConv, Op::kConvTranspose}) || !node.text("quantize_input").empty() ||
      !is_f32_constant(graph, node.inputs[1]) || !is_real(graph, group.input) ||
      !is_real(graph, group.result) || (node.input(2) != kNone && !is_f32(graph, node.inputs[2]))) {
    return HalfForm::kNone;
  }
  const std::optional<ConvNode> conv = read_conv_node(lowering, node);
  if (!conv || conv->depth) return HalfForm::kNone;
  const ConvShape& shape = conv->shape;
  if (shape.groups == 1 || shape.filters / shape.groups >= kHalfLanes) return HalfForm::kDense;
  return !conv->transposed && has_half_depthwise(shape) ? HalfForm::kDepthwise : HalfForm::kNone;
}

bool matmul_reads_halves(const Lowering& lowering, const ProductGroup& group) {
  const Graph& graph = lowering.graph();
  const Node& node = lowering.node(group.main());
  if (node.op != Op::kMatMul || !node.text("quantize_input").empty() ||
      !is_f32_constant(graph, node.inputs[1]) || graph.type(node.inputs[1]).rank() < 2 ||
      !is_real(graph, group.input) || !is_real(graph, group.result)) {
    return false;
  }
  const Shape& result = graph.type(group.result).shape;
  const ValueId bias = node.input(2);
  return result.back() >= kHalfLanes &&
         (bias == kNone ||
          (is_f32_constant(graph, bias) && varies_only_along(graph, bias, result, group.channel_axis)));
}

bool elementwise_has_half_form(const Graph& graph, const Group& group) {
  return std::ranges::all_of(group.nodes, [&](NodeId id) { return has_half_form(graph, graph.nodes[id]); });
}

}  // namespace marquet::cpu
