#include "api/decoder/long_rope.hpp"

#include <algorithm>
#include <cmath>

#include "api/decoder/lookups.hpp"
#include "graph/convert.hpp"

namespace marquet::decoding {
namespace {

// A comparison of the sequence's length with a constant.
struct Choice {
  int64_t threshold;
  bool holds_above;  // Or else up to it.
};

class ChoiceFinder {
 public:
  ChoiceFinder(const Graph& graph, std::vector<Role> roles)
      : graph_(graph), uses_(graph), roles_(std::move(roles)) {}

  std::optional<Choice> choice_of(const Node& node) const {
    if (!is_one_of(node.op, {Op::kGreater, Op::kGreaterOrEqual, Op::kLess, Op::kLessOrEqual}) ||
        graph_.type(node.outputs[0]).count() != 1)
      return std::nullopt;
    for (const size_t side : {0, 1}) {
      const std::optional<int64_t> bound = small_integer(node.inputs[1 - side]);
      const std::optional<int64_t> offset = bound > 1 ? offset_from_length(node.inputs[side]) : std::nullopt;
      if (!bound || !offset) continue;
      const bool holds_above = is_one_of(node.op, {Op::kGreater, Op::kGreaterOrEqual}) == (side == 0);
      const bool is_strict = is_one_of(node.op, {Op::kGreater, Op::kLess});
      return Choice{.threshold = *bound - *offset - (holds_above == is_strict ? 0 : 1),
                    .holds_above = holds_above};
    }
    return std::nullopt;
  }

 private:
  std::optional<int64_t> small_integer(ValueId value) const {
    const std::optional<double> number = scalar_of(graph_.constant(value));
    if (!number || !(std::abs(*number) <= INT32_MAX) || std::trunc(*number) != *number) return std::nullopt;
    return static_cast<int64_t>(*number);
  }

  bool has_role(ValueId value, Role role) const {
    const size_t place =
        std::ranges::find(graph_.inputs, origin_of(graph_, uses_, value)) - graph_.inputs.begin();
    return place < roles_.size() && roles_[place] == role;
  }

  // By how much the value exceeds the length, if it comes from the mask's width or from the last position.
  std::optional<int64_t> offset_from_length(ValueId value) const {
    for (int64_t offset = 0;;) {
      const NodeId maker = uses_.producer(origin_of(graph_, uses_, value));
      if (maker == kNone) return std::nullopt;
      const Node& node = graph_.nodes[maker];
      value = node.input(0);
      if (node.op == Op::kShape && has_role(value, Role::kMask)) return offset;
      if (node.op == Op::kReduceMax && has_role(value, Role::kPositions)) return offset - 1;
      const std::optional<int64_t> added = node.op == Op::kAdd ? small_integer(node.inputs[1]) : std::nullopt;
      if (!added && !is_one_of(node.op, {Op::kGather, Op::kSlice})) return std::nullopt;
      offset += added.value_or(0);
    }
  }

  const Graph& graph_;
  const Uses uses_;
  const std::vector<Role> roles_;
};

}  // namespace

int64_t choose_by_final_length(GraphBuilder& builder, std::vector<Role>& roles) {
  Graph& graph = builder.graph();
  const ChoiceFinder finder(graph, roles);
  std::vector<std::pair<Node*, Choice>> choices;
  for (Node& node : graph.nodes) {
    if (const std::optional<Choice> choice = finder.choice_of(node)) choices.emplace_back(&node, *choice);
  }
  int64_t threshold = kNoLimit;
  for (const auto& [node, choice] : choices) {
    node->become(choice.holds_above ? Op::kGreater : Op::kLessOrEqual);
    node->inputs = {builder.input(TensorType(DType::kInt64, graph.type(node->outputs[0]).shape)),
                    builder.scalar(DType::kInt64, static_cast<double>(choice.threshold))};
    roles.push_back(Role::kFinalLength);
    threshold = std::min(threshold, choice.threshold);
  }
  return threshold;
}

}  // namespace marquet::decoding
