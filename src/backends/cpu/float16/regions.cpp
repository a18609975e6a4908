#include "backends/cpu/float16/regions.hpp"

#include <algorithm>

#include "backends/cpu/conv/conv_node.hpp"
#include "backends/cpu/conv/overlapped.hpp"
#include "backends/cpu/float16/convolutions.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

// Weights in blocks are smaller as they are.
bool is_f32_constant(const Graph& graph, ValueId value) {
  const Constant* constant = graph.constant(value);
  return constant != nullptr && is_f32(graph, value) && constant->count() > 0 &&
         constant->encoding() != Encoding::kBlocks;
}

class Regions : Float16Regions {
 public:
  explicit Regions(const Lowering& lowering) : Float16Regions(lowering) {}

  std::vector<ValueId> find() {
    for (const NodeId id : lowering_.nodes()) {
      const Group* group = lowering_.group(id);
      if (group == nullptr || group->kind == Group::Kind::kShuffle) {
        add_node(id);
      } else if (group->main() == id) {
        add_group(*group);
      }
    }
    return halves();
  }

 private:
  void add_node(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (is_product(node.op)) return add_group(ProductGroup(graph_, id));
    if (keeps_halves(graph_, node)) {
      tie_moved(node);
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
    tie_epilogue(group);
    // What passes between its nodes is never stored, but has the type of its side.
    for (const NodeId id : group.nodes)
      tie(graph_.nodes[id].outputs[0], id < group.main() ? group.input : group.result);
    return true;
  }
};

}  // namespace

std::vector<ValueId> float16_regions(const Lowering& lowering, const Target& target) {
  return float16_kernels_for(target) == nullptr ? std::vector<ValueId>() : Regions(lowering).find();
}

HalfForm half_form_of_convolution(const Lowering& lowering, const ProductGroup& group) {
  const Graph& graph = lowering.graph();
  const Node& node = lowering.node(group.main());
  if (!is_one_of(node.op, {Op::kConv, Op::kConvTranspose}) || !node.text("quantize_input").empty() ||
      !is_f32_constant(graph, node.inputs[1]) || !has_floats(graph, group.input) ||
      !has_floats(graph, group.result) || (node.input(2) != kNone && !is_f32(graph, node.inputs[2]))) {
    return HalfForm::kNone;
  }
  const std::optional<ConvNode> conv = read_conv_node(lowering, node);
  if (!conv || conv->depth || (conv->transposed && has_many_phases(conv->shape))) return HalfForm::kNone;
  const ConvShape& shape = conv->shape;
  if (shape.groups == 1 || shape.filters / shape.groups >= kHalfLanes) return HalfForm::kDense;
  return !conv->transposed && has_half_depthwise(shape) ? HalfForm::kDepthwise : HalfForm::kNone;
}

bool matmul_reads_halves(const Lowering& lowering, const ProductGroup& group) {
  const Graph& graph = lowering.graph();
  const Node& node = lowering.node(group.main());
  if (node.op != Op::kMatMul || !node.text("quantize_input").empty() ||
      !is_f32_constant(graph, node.inputs[1]) || graph.type(node.inputs[1]).rank() < 2 ||
      !has_floats(graph, group.input) || !has_floats(graph, group.result)) {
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
