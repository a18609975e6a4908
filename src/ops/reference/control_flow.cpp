#include "ops/reference/control_flow.hpp"

#include <algorithm>

#include "graph/convert.hpp"
#include "ops/graph_builder.hpp"

namespace marquet {
namespace {

using Values = std::vector<ValueId>;

// Builds bodies again on better known arguments, all in one graph that is never run. Each is visited once.
class Tracer {
 public:
  explicit Tracer(int64_t memory_limit) : builder_(graph_, limits_of(memory_limit)) {}

  TensorType type(ValueId value) const { return graph_.type(value); }

  // The elements of a small tensor may decide shapes.
  ValueId argument(const TensorType& declared, const Tensor& given) {
    constexpr int64_t kSmall = 1024;
    if (!declared.is_tensor()) return unknown(declared);
    if (given.count() <= kSmall) return builder_.constant(given, declared.quantization);
    return unknown({given.dtype(), given.shape(), declared.quantization});
  }

  // A value of which only the type is known.
  ValueId unknown(TensorType type) {
    graph_.values.push_back({{}, std::move(type), nullptr});
    return static_cast<ValueId>(graph_.values.size() - 1);
  }

  // Takes the Loop's inputs, and leaves them as the body's. Returns the body's outputs.
  Values trace_turn(const Node& loop, Values& inputs, LoopTurn turn) {
    const Graph& body = *loop.bodies[0];
    inputs.resize(body.inputs.size());
    inputs[0] = turn == LoopTurn::kFirst ? builder_.scalar(DType::kInt64, 0) : unknown({DType::kInt64, {}});
    inputs[1] = builder_.scalar(DType::kBool, 1);
    for (ValueId& carried : std::span(inputs).subspan(kLoopControls, loop.integer("carried"))) {
      if (turn == LoopTurn::kAny) carried = unknown(type(carried));
    }
    return trace(body, inputs);
  }

 private:
  static Limits limits_of(int64_t memory_limit) {
    Limits limits;
    limits.memory_bytes = memory_limit;
    limits.rank = kMaxRank;
    return limits;
  }

  Values trace(const Graph& body, std::span<const ValueId> arguments) {
    Values traced(body.values.size(), kNone);
    for (size_t i = 0; i < arguments.size(); ++i) traced[body.inputs[i]] = arguments[i];
    const auto translated = [&](Values values) {
      for (ValueId& value : values) {
        if (value == kNone) continue;
        const Value& source = body.values[value];
        if (traced[value] == kNone)
          traced[value] = builder_.constant(source.constant, source.type.quantization);
        value = traced[value];
      }
      return values;
    };
    for (Node node : body.nodes) {
      const Values outputs = std::exchange(node.outputs, {});
      std::vector<TensorType> declared;
      for (const ValueId output : outputs) declared.push_back(body.type(output));
      node.inputs = translated(node.inputs);
      const Values results = results_of(std::move(node), declared);
      for (size_t i = 0; i < outputs.size(); ++i)
        traced[outputs[i]] = i < results.size() && results[i] != kNone ? results[i] : unknown(declared[i]);
    }
    return translated(body.outputs);
  }

  // Leaves out, or gives kNone for, those of which it can tell nothing new.
  Values results_of(Node node, const std::vector<TensorType>& declared) try {
    if (node.bodies.empty()) return builder_.add(std::move(node), declared);
    return node.op == Op::kLoop ? loop_results(node) : branch_results(node);
  } catch (const Error&) {
    return {};
  }

  Values branch_results(const Node& node) {
    const auto arguments = std::span(node.inputs).subspan(1);
    if (const std::optional<double> condition = scalar_of(graph_.constant(node.inputs[0])))
      return trace(*node.bodies[*condition != 0 ? 0 : 1], arguments);
    Values results = trace(*node.bodies[0], arguments);
    const Values others = trace(*node.bodies[1], arguments);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = have_one_shape(results[i], others[i]) ? unknown(type(results[i])) : kNone;
    return results;
  }

  Values loop_results(const Node& node) {
    const size_t carried = node.integer("carried");
    Values inputs = node.inputs;
    Values results = trace_turn(node, inputs, LoopTurn::kAny);
    const int64_t turns = turns_of(node, results[0]);
    results.erase(results.begin());
    bool steady = true;
    for (size_t i = 0; i < carried; ++i) steady &= have_one_shape(results[i], inputs[kLoopControls + i]);
    for (size_t i = 0; i < carried; ++i) results[i] = steady ? inputs[kLoopControls + i] : kNone;
    for (ValueId& result : std::span(results).subspan(carried)) {
      TensorType stacked = type(result);
      if (stacked.ranked) stacked.shape.insert(stacked.shape.begin(), turns);
      result = unknown(std::move(stacked));
    }
    return results;
  }

  int64_t turns_of(const Node& loop, ValueId next_condition) const {
    const auto holds = [&](ValueId condition) { return scalar_of(graph_.constant(condition)) == 1.0; };
    const Constant* trips = graph_.constant(loop.input(0));
    if (trips == nullptr || trips->count() != 1) return kUnknown;
    if (loop.input(1) != kNone && !(holds(loop.input(1)) && holds(next_condition))) return kUnknown;
    return std::max<int64_t>(integers_of(*trips)[0], 0);
  }

  bool have_one_shape(ValueId a, ValueId b) const {
    return type(a).ranked == type(b).ranked && type(a).shape == type(b).shape;
  }

  Graph graph_;
  GraphBuilder builder_;
};

}  // namespace

std::vector<TensorType> body_output_types(const DynamicEvaluation& call, LoopTurn turn) {
  Tracer tracer(call.memory_limit());
  Values inputs(call.inputs.size(), kNone);
  for (size_t i = kLoopControls; i < inputs.size(); ++i)
    inputs[i] = tracer.argument(call.graph.type(call.node.inputs[i]), call.inputs[i]);
  std::vector<TensorType> types;
  for (const ValueId result : tracer.trace_turn(call.node, inputs, turn))
    types.push_back(tracer.type(result));
  return types;
}

}  // namespace marquet
