// A tensor's last row is what has the last index on every axis but the last. Broadcasting keeps last rows
// together, so it needn't be known which axis is the sequence.

#include "api/decoder/last_row.hpp"

#include <algorithm>
#include <utility>

#include "compile/model/simplify.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/reduce.hpp"

namespace marquet::decoding {
namespace {

class LastRows {
 public:
  LastRows(GraphBuilder& builder, ValueId end)
      : builder_(builder),
        graph_(builder.graph()),
        uses_(graph_),
        end_(end),
        rows_(graph_.values.size(), kNone) {}

  void run() {
    if (graph_.type(graph_.outputs[0]).rank() < 2) return;
    find_widths();
    for (const NodeId id : choose_nodes()) rebuild(graph_.nodes[id]);
    graph_.outputs[0] = last_row(graph_.outputs[0]);
    remove_dead_code(graph_);
  }

 private:
  // Exporters build a Reshape's target from sizes, which hides the last size from the shape rules after it.
  void find_widths() {
    for (const Value& value : graph_.values)
      widths_.push_back(value.type.rank() > 0 ? value.type.shape.back() : kUnknown);
    for (const Node& node : graph_.nodes) {
      int64_t& width = widths_[node.outputs[0]];
      if (width != kUnknown) continue;
      if (node.op == Op::kReshape) width = last_of_target(node.inputs[1]);
      if (!node.def->is(kElementwise) && !is_normalization(node)) continue;
      for (const ValueId input : node.inputs) {
        if (input != kNone && widths_[input] > 1) width = widths_[input];
      }
    }
  }

  int64_t last_of_target(ValueId target) const {
    const NodeId maker = uses_.producer(target);
    if (maker == kNone || graph_.nodes[maker].op != Op::kConcat) return kUnknown;
    const Constant* last = graph_.constant(graph_.nodes[maker].inputs.back());
    const int64_t size = last != nullptr && last->count() > 0 ? integers_of(*last).back() : kUnknown;
    return size > 0 ? size : kUnknown;
  }

  static bool is_normalization(const Node& node) {
    return is_one_of(node.op, {Op::kLayerNormalization, Op::kRMSNormalization});
  }

  bool is_last_axis(const Node& node, int64_t axis) const {
    return axis == -1 || axis == graph_.type(node.inputs[0]).rank() - 1;
  }

  // How many of its first inputs give the last rows of its outputs from theirs alone. It takes the rest
  // whole. A product's weights are among the rest, though its bias follows them: see takes_rows().
  size_t row_inputs(const Node& node) const {
    const auto is_known = [&](ValueId value) { return value == kNone || graph_.constant(value) != nullptr; };
    const auto is_vector = [&](ValueId value) { return value == kNone || graph_.type(value).rank() <= 1; };
    const std::span<const ValueId> inputs = node.inputs;
    const int rank = graph_.type(inputs[0]).rank();
    if (node.def->is(kElementwise)) return inputs.size();
    if (rank < 2) return 0;
    if (node.def->is(kReshapes))
      return widths_[inputs[0]] > 0 && widths_[inputs[0]] == widths_[node.outputs[0]];
    if (node.def->is(kReduces)) {
      return is_known(node.input(1)) && reduced_axes(graph_, node) == AxisMask{1} << (rank - 1) &&
             graph_.type(node.outputs[0]).rank() == rank;
    }
    switch (node.op) {
      case Op::kMatMul:
        return node.integer("transpose_a") == 0 && graph_.type(inputs[1]).rank() == 2;
      case Op::kMatMulInteger:
        return graph_.type(inputs[1]).rank() == 2 && is_vector(node.input(3)) &&
               (node.input(2) == kNone || graph_.type(inputs[2]).count() == 1);
      case Op::kLayerNormalization:
      case Op::kRMSNormalization:
      case Op::kSoftmax:
      case Op::kLogSoftmax:
        return is_last_axis(node, node.integer("axis")) ? inputs.size() : 0;
      case Op::kSplit:
        return node.attribute("origins") == nullptr && is_last_axis(node, node.integer("axis"));
      case Op::kSlice: {
        const std::optional<double> axis = scalar_of(graph_.constant(node.input(3)));
        return axis && is_last_axis(node, static_cast<int64_t>(*axis));
      }
      default:
        return 0;
    }
  }

  bool takes_rows(const Node& node, size_t input) const {
    return input < row_inputs(node) || (node.op == Op::kMatMul && input == 2);
  }

  bool works_by_rows(const Node& node) const {
    const auto is_known = [&](ValueId value) { return value == kNone || graph_.type(value).ranked; };
    const auto has_rows = [&](ValueId value) {
      const TensorType& type = graph_.type(value);
      return type.rank() >= 2 && type.is_tensor() &&
             (!type.quantization || type.quantization->scales.size() == 1);
    };
    return !node.inputs.empty() && node.inputs[0] != kNone && !node.def->is(kRandom) &&
           std::ranges::all_of(node.inputs, is_known) && std::ranges::all_of(node.outputs, has_rows) &&
           row_inputs(node) > 0;
  }

  // Those of whose outputs nothing but the last rows is needed, in order.
  std::vector<NodeId> choose_nodes() const {
    enum Need : uint8_t { kNothing, kLastRow, kWhole };
    std::vector<Need> needs(graph_.values.size(), kNothing);
    needs[graph_.outputs[0]] = kLastRow;
    for (const ValueId output : std::span(graph_.outputs).subspan(1)) needs[output] = kWhole;
    for (const State& state : graph_.states) needs[state.after] = kWhole;
    std::vector<NodeId> chosen;
    for (auto id = static_cast<NodeId>(graph_.nodes.size()); id-- > 0;) {
      const Node& node = graph_.nodes[id];
      Need need = kNothing;
      for (const ValueId output : node.outputs) need = std::max(need, needs[output]);
      if (need == kNothing) continue;
      const bool is_chosen = need == kLastRow && works_by_rows(node);
      if (is_chosen) chosen.push_back(id);
      // A reshape gets a target of its own.
      for (size_t i = 0; i < (is_chosen && node.def->is(kReshapes) ? 1 : node.inputs.size()); ++i) {
        if (const ValueId input = node.inputs[i]; input != kNone)
          needs[input] = std::max(needs[input], is_chosen && takes_rows(node, i) ? kLastRow : kWhole);
      }
    }
    std::ranges::reverse(chosen);
    return chosen;
  }

  ValueId last_row(ValueId value) {
    if (value == kNone) return kNone;
    const TensorType type = graph_.type(value);
    if (type.rank() < 2 || (graph_.constant(value) && type.count() == type.shape.back())) return value;
    if (rows_[value] != kNone) return rows_[value];
    // One axis at a time, since ends that were computed from `end_` would start another segment.
    ValueId row = value;
    for (int axis = 0; axis < type.rank() - 1; ++axis) {
      const bool is_innermost = axis == type.rank() - 2;
      if (!is_innermost && type.shape[axis] == 1) continue;
      const ValueId end = is_innermost ? end_ : builder_.integers({kWithLogits});
      row = builder_.op_as(type, Op::kSlice, {row, builder_.integers({-1}), end, builder_.integers({axis})});
    }
    return rows_[value] = row;
  }

  void rebuild(Node node) {
    std::vector<ValueId> inputs = node.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (takes_rows(node, i)) inputs[i] = last_row(inputs[i]);
    }
    const std::vector<ValueId> outputs = std::exchange(node.outputs, {});
    if (node.def->is(kReshapes)) {
      Ints target(graph_.type(outputs[0]).rank(), 1);
      target[target.size() - 2] = -1;
      target.back() = widths_[outputs[0]];
      node.become(Op::kReshape);
      node.attributes.clear();
      inputs = {inputs[0], builder_.integers(target)};
    }
    node.inputs = std::move(inputs);
    std::vector<TensorType> types;
    types.reserve(outputs.size());
    for (const ValueId output : outputs) types.push_back(graph_.type(output));
    const std::vector<ValueId> results = builder_.add(std::move(node), types);
    for (size_t i = 0; i < outputs.size(); ++i) rows_[outputs[i]] = results[i];
  }

  GraphBuilder& builder_;
  Graph& graph_;
  const Uses uses_;
  const ValueId end_;
  // By the values that the graph had at first.
  std::vector<int64_t> widths_;
  std::vector<ValueId> rows_;
};

}  // namespace

void keep_last_row(GraphBuilder& builder, ValueId end) { LastRows(builder, end).run(); }

}  // namespace marquet::decoding
