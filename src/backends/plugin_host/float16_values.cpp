// The tensors that a plugin keeps in float16. A device computes in float32 registers, so its products,
// normalisations and attention may read one kind of float and write the other.

#include <algorithm>

#include "backend_api/float16_regions.hpp"
#include "backends/plugin_host/description.hpp"
#include "backends/plugin_host/parts.hpp"
#include "ops/geometry/group_query.hpp"

namespace marquet::plugin {
namespace {

class Regions : Float16Regions {
 public:
  explicit Regions(const Lowering& lowering) : Float16Regions(lowering) {}

  std::vector<ValueId> find(const marquet_backend& table) {
    Description description(graph_, table);
    for (const NodeId id : lowering_.nodes()) {
      if (table.takes_float16(table.self, description.node(graph_.nodes[id])) == 0) free_only({&id, 1}, {});
      const Group* group = lowering_.group(id);
      if (group == nullptr ||
          (group->kind != Group::Kind::kProduct && group->kind != Group::Kind::kAttention)) {
        add_node(id);
      } else if (const auto* product = group->as<ProductGroup>(); product != nullptr && group->main() == id) {
        add_product(*product);
      } else if (group->main() == id) {
        add_attention(*group->as<AttentionGroup>());
      }
    }
    std::vector<ValueId> values = halves();
    std::erase_if(values, [&](ValueId value) { return is_never_stored(value); });
    return values;
  }

 private:
  // Keeps the nodes' other operands in float32.
  void free_only(std::span<const NodeId> nodes, std::initializer_list<ValueId> free) {
    keep_others(nodes, [&](ValueId value) { return std::ranges::count(free, value) > 0; });
  }

  bool is_never_stored(ValueId value) const {
    const Group* group = lowering_.group(lowering_.uses().producer(value));
    if (group == nullptr || group->kind == Group::Kind::kShuffle || value == group->result) return false;
    const auto* normalization = group->as<NormalizationGroup>();
    return normalization == nullptr || !normalization->writes_sum ||
           value != graph_.nodes[group->main()].inputs[0];
  }

  void add_node(NodeId id) {
    const Node& node = graph_.nodes[id];
    const ValueId result = node.outputs[0];
    if (is_product(node.op)) {
      add_product(ProductGroup(graph_, id));
    } else if (keeps_halves(graph_, node) || node.op == Op::kRotaryEmbedding) {
      tie_moved(node);
    } else if (node.def->is(kElementwise) && has_half_form(graph_, node)) {
      // What is broadcast is tied too, since it may be a mask.
      for (const ValueId input : node.inputs) {
        if (input != kNone && graph_.constant(input) == nullptr) tie(input, result);
      }
    } else if (is_one_of(node.op, {Op::kAttention, Op::kJoinedAttention, Op::kGroupQueryAttention})) {
      free_only({&id, 1},
                {node.inputs[kGroupQuery], node.inputs[kGroupKey], node.inputs[kGroupValue], result});
    } else if (is_one_of(node.op, {Op::kLayerNormalization, Op::kRMSNormalization})) {
      free_only({&id, 1}, {node.inputs[0], result});
    } else {
      // A mean is written in float32, since the differences from it are mostly squared.
      free_only({&id, 1}, {node.op == Op::kReduceMean ? node.inputs[0] : kNone});
    }
  }

  void add_product(const ProductGroup& group) {
    const Node& main = graph_.nodes[group.main()];
    // A product of two computed tensors has no trained weights to keep it in range.
    const bool writes_halves =
        graph_.constant(main.inputs[1]) != nullptr && (main.op != Op::kMatMul || matmul_writes_halves(group));
    const auto residual = [&](FusedOp::Kind kind) {
      const FusedOp* op = group.epilogue.find(kind);
      return op == nullptr ? kNone : op->operand;
    };
    if (writes_halves) tie_epilogue(group);
    free_only(group.nodes, {main.text("quantize_input").empty() ? group.input : kNone,
                            writes_halves ? group.result : kNone, residual(FusedOp::Kind::kResidual),
                            residual(FusedOp::Kind::kLateResidual)});
  }

  void add_attention(const AttentionGroup& group) {
    const ValueId query =
        group.query.value != kNone ? group.query.value : graph_.nodes[group.main()].inputs[0];
    free_only(group.nodes, {query, group.key.value, group.value.value, group.result});
  }
};

}  // namespace

std::vector<ValueId> float16_values(const marquet_backend& table, const Lowering& lowering) {
  return Regions(lowering).find(table);
}

}  // namespace marquet::plugin
