#include "api/decoder/final_length.hpp"

#include <algorithm>

#include "api/decoder/lookups.hpp"
#include "graph/convert.hpp"

namespace marquet::decoding {
namespace {

class LengthReads {
 public:
  LengthReads(const Graph& graph, std::span<const Role> roles) : graph_(graph), uses_(graph), roles_(roles) {}

  // Which input of the node is the mask's length, and is compared with a threshold.
  std::optional<size_t> compared_length(const Node& node) const {
    if (!is_one_of(node.op, {Op::kGreater, Op::kGreaterOrEqual, Op::kLess, Op::kLessOrEqual}))
      return std::nullopt;
    for (const size_t input : {0, 1}) {
      if (scalar_of(graph_.constant(node.inputs[1 - input])) > 1.0 && is_size_of_mask(node.inputs[input]))
        return input;
    }
    return std::nullopt;
  }

  bool takes_last_position(const Node& node) const {
    return node.op == Op::kReduceMax && graph_.type(node.inputs[0]).ranked &&
           has_role(node.inputs[0], Role::kPositions);
  }

 private:
  bool has_role(ValueId value, Role role) const {
    const size_t place =
        std::ranges::find(graph_.inputs, origin_of(graph_, uses_, value)) - graph_.inputs.begin();
    return place < roles_.size() && roles_[place] == role;
  }

  bool is_size_of_mask(ValueId value) const {
    if (graph_.type(value).count() != 1) return false;
    for (;;) {
      const NodeId maker = uses_.producer(origin_of(graph_, uses_, value));
      if (maker == kNone) return false;
      const Node& node = graph_.nodes[maker];
      if (node.op == Op::kShape) return has_role(node.inputs[0], Role::kMask);
      if (!is_one_of(node.op, {Op::kGather, Op::kSlice})) return false;
      value = node.inputs[0];
    }
  }

  const Graph& graph_;
  const Uses uses_;
  std::span<const Role> roles_;
};

}  // namespace

void choose_by_final_length(GraphBuilder& builder, std::vector<Role>& roles) {
  Graph& graph = builder.graph();
  const std::vector<Role> known = roles;
  const LengthReads reads(graph, known);
  std::vector<ValueId*> operands;
  for (Node& node : graph.nodes) {
    if (const std::optional<size_t> input = reads.compared_length(node)) {
      operands.push_back(&node.inputs[*input]);
      roles.push_back(Role::kFinalLength);
    } else if (reads.takes_last_position(node)) {
      operands.push_back(node.inputs.data());
      roles.push_back(Role::kFinalPosition);
    }
  }
  for (ValueId* operand : operands) {
    TensorType type = graph.type(*operand);
    std::ranges::replace(type.shape, kUnknown, 1);
    *operand = builder.input(std::move(type));
  }
}

}  // namespace marquet::decoding
