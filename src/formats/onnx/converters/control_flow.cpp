// If and Loop, and Scan and SequenceMap, which become loops.

#include <algorithm>
#include <functional>

#include "formats/onnx/converters/loops.hpp"
#include "graph/convert.hpp"

namespace marquet::onnx {
namespace {

const GraphProto& subgraph(Call& call, std::string_view key) {
  return *call.need(key, AttributeProto::Kind::kGraph).graph;
}

Values required_inputs(Call& call, size_t first) {
  Values values;
  for (size_t index = first; index < call.input_count(); ++index) values.push_back(call.input(index));
  return values;
}

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// A body need only fit the shapes for which it runs, as a branch that squeezes an axis "if it has size 1"
// does. So one that doesn't fit the shapes known here is built again without them, and is checked when it
// runs.
std::unique_ptr<Draft> build_body(Draft& outer, const std::function<void(Draft&)>& fill) {
  auto body = std::make_unique<Draft>(outer, false);
  try {
    fill(*body);
  } catch (const InvalidModel&) {
    if (outer.vague()) throw;
    body = std::make_unique<Draft>(outer, true);
    fill(*body);
  }
  return body;
}

Values branch(Call& call) {
  const ValueId condition = call.input(0);
  require(call.dtype(condition) == DType::kBool, "the condition is {}, not bool", call.dtype(condition));
  const GraphProto& if_true = subgraph(call, "then_branch");
  const GraphProto& if_false = subgraph(call, "else_branch");
  require(
      if_true.outputs.size() == call.declared_outputs() && if_false.outputs.size() == call.declared_outputs(),
      "the node has {} outputs, but its branches have {} and {}", call.declared_outputs(),
      if_true.outputs.size(), if_false.outputs.size());
  if (const std::optional<double> known = scalar_of(call.constant_of(condition))) {
    return call.surroundings().expand(*known != 0 ? if_true : if_false, call.draft(), {});
  }
  const auto build = [&](const GraphProto& graph) {
    return build_body(call.draft(),
                      [&](Draft& body) { body.graph.outputs = call.surroundings().expand(graph, body, {}); });
  };
  const std::unique_ptr<Draft> first = build(if_true);
  const std::unique_ptr<Draft> second = build(if_false);
  Values captures = joined(first->captured(), second->captured());
  std::sort(captures.begin(), captures.end());
  captures.erase(std::unique(captures.begin(), captures.end()), captures.end());
  Node node;
  node.become(Op::kIf);
  node.inputs = joined({condition}, captures);
  node.bodies = {first->finish(captures), second->finish(captures)};
  return call.add_node(std::move(node), call.declared_outputs());
}

// What the file declares of a body's outputs from `first` on, in the form of a Loop's `row_shapes`.
Ints row_shapes(const GraphProto& body, size_t first) {
  Ints list;
  for (size_t index = first; index < body.outputs.size(); ++index) {
    const TensorType& type = body.outputs[index].type;
    list.push_back(type.ranked ? type.rank() : -1);
    list.insert(list.end(), type.shape.begin(), type.shape.end());
  }
  return list;
}

// A carried value's sizes may change. Its rank is taken to last if the body declares the same one.
TensorType carried_type(TensorType initial, const TensorType& declared, bool vague) {
  initial.optional = initial.optional || declared.optional;
  if (vague || !declared.ranked || declared.rank() != initial.rank())
    return without_shape(std::move(initial));
  initial.shape.assign(initial.shape.size(), kUnknown);
  return initial;
}

Values loop(Call& call) {
  const GraphProto& graph = subgraph(call, "body");
  const Values initial = required_inputs(call, 2);
  require(graph.inputs.size() >= initial.size() + 2 && graph.outputs.size() > initial.size(),
          "a body with {} inputs and {} outputs can't carry {} values", graph.inputs.size(),
          graph.outputs.size(), initial.size());
  const Ints rows = row_shapes(graph, 1 + initial.size());
  return add_loop(call, call.optional_input(0), call.optional_input(1), initial, rows, [&](Iteration& body) {
    Values arguments{body.index, body.condition};
    // Some exporters declare these two as vectors of one element.
    for (size_t index = 0; index < 2; ++index) {
      if (graph.inputs[index].type.rank() == 1) arguments[index] = body.unsqueeze(arguments[index], {0});
    }
    for (const ValueId value : initial) {
      const TensorType& declared = graph.inputs[arguments.size()].type;
      arguments.push_back(body.carry(carried_type(call.type(value), declared, body.draft().vague())));
    }
    Values results = call.surroundings().expand(graph, body.draft(), arguments);
    results[0] = body.as_scalar(results[0]);
    for (size_t index = 1; index <= initial.size(); ++index) {
      const TensorType before = body.type(arguments[index + 1]);
      const TensorType after = body.type(results[index]);
      require(!before.ranked || !after.ranked || before.rank() == after.rank(),
              "a carried value changes rank");
    }
    return results;
  });
}

struct Scanned {
  ValueId value;
  int64_t axis = 0;
  bool backwards = false;
};

// Returns the final states, then the scan outputs stacked along their first axis.
Values add_scan(Call& call, Composer& outer, const Values& states, const std::vector<Scanned>& inputs,
                ValueId length) {
  const GraphProto& graph = subgraph(call, "body");
  return add_loop(outer, length, kNone, states, row_shapes(graph, states.size()), [&](Iteration& body) {
    Values arguments;
    for (const ValueId state : states) {
      arguments.push_back(
          body.carry(carried_type(outer.type(state), outer.type(state), body.draft().vague())));
    }
    for (const auto& [value, axis, backwards] : inputs) {
      const ValueId index =
          backwards ? body.sub(body.shifted(body.capture(length), -1), body.index) : body.index;
      arguments.push_back(body.gather(body.capture(value), index, axis));
    }
    return joined({body.condition}, call.surroundings().expand(graph, body.draft(), arguments));
  });
}

// A list with one entry for each scan input or output, all 0 by default.
Ints scan_attribute(Call& call, std::string_view key, size_t count) {
  Ints list = call.ints_attribute(key, Ints(count));
  require(list.size() == count, "attribute {} has {} entries, but needs {}", Quoted{key}, list.size(), count);
  return list;
}

// In opset 8 all operands have a batch axis first, and each batch entry may have its own length.
Values batched_scan(Call& call, const Values& operands, size_t states) {
  const ValueId lengths = call.optional_input(0);
  const Ints directions = scan_attribute(call, "directions", operands.size() - states);
  return add_loop(call, call.size(operands.back(), 0), kNone, {}, {}, [&](Iteration& entry) {
    const auto of_entry = [&](ValueId value) { return entry.gather(entry.capture(value), entry.index); };
    Values initial;
    std::vector<Scanned> inputs;
    for (size_t index = 0; index < states; ++index) initial.push_back(of_entry(operands[index]));
    for (const int64_t direction : directions) {
      inputs.push_back({of_entry(operands[states + inputs.size()]), 0, direction != 0});
    }
    const ValueId longest = entry.size(inputs[0].value, 0);
    const ValueId length = lengths == kNone ? entry.as_scalar(longest) : of_entry(lengths);
    Values results = add_scan(call, entry, initial, inputs, length);
    for (size_t index = states; index < results.size() && lengths != kNone; ++index) {
      const ValueId pads = entry.concat({entry.integers({0}), entry.sub(longest, length)});
      results[index] = entry.op(Op::kPad, {results[index], pads, kNone, entry.integers({0})});
    }
    return joined({entry.condition}, results);
  });
}

Values scan(Call& call) {
  const Values operands = required_inputs(call, call.opset() < 9 ? 1 : 0);
  const int64_t scanned = call.int_attribute("num_scan_inputs");
  require(scanned >= 1 && scanned <= std::ssize(operands), "num_scan_inputs is {}, but there are {} inputs",
          scanned, operands.size());
  const size_t states = operands.size() - scanned;
  if (call.opset() < 9) return batched_scan(call, operands, states);

  const Ints input_axes = scan_attribute(call, "scan_input_axes", scanned);
  const Ints input_directions = scan_attribute(call, "scan_input_directions", scanned);
  std::vector<Scanned> inputs;
  const int64_t steps = call.known_size(operands[states], input_axes[0]);
  for (int64_t index = 0; index < scanned; ++index) {
    inputs.push_back({operands[states + index], input_axes[index], input_directions[index] != 0});
    const int64_t own = call.known_size(inputs.back().value, inputs.back().axis);
    require(own == steps || own == kUnknown || steps == kUnknown,
            "the scan inputs have the lengths {} and {}", steps, own);
  }
  const ValueId length = call.as_scalar(call.size(inputs[0].value, inputs[0].axis));
  Values results = add_scan(call, call, Values(operands.begin(), operands.end() - scanned), inputs, length);

  const Ints output_axes = scan_attribute(call, "scan_output_axes", results.size() - states);
  const Ints output_directions = scan_attribute(call, "scan_output_directions", results.size() - states);
  for (size_t index = 0; index < output_axes.size(); ++index) {
    ValueId& result = results[states + index];
    if (output_directions[index] != 0) {
      const ValueId back = call.integers({-1});
      result = call.op(Op::kSlice, {result, back, call.integers({INT64_MIN}), call.integers({0}), back});
    }
    result = call.move_axis(result, 0, output_axes[index]);
  }
  return results;
}

Values sequence_map(Call& call) {
  const GraphProto& graph = subgraph(call, "body");
  const ValueId length = call.op(Op::kSequenceLength, {call.input(0)});
  const Values operands = required_inputs(call, 0);
  Values empty_lists;
  return add_loop(call, length, kNone, empty_lists, {}, [&](Iteration& body) {
    Values arguments;
    for (const ValueId operand : operands) {
      const ValueId whole = body.capture(operand);
      const bool is_list = body.type(whole).dtype == DType::kSequence;
      arguments.push_back(is_list ? body.op(Op::kSequenceAt, {whole, body.index}) : whole);
    }
    Values results{body.condition};
    empty_lists.clear();
    for (const ValueId item : call.surroundings().expand(graph, body.draft(), arguments)) {
      empty_lists.push_back(
          call.op(Op::kSequenceEmpty, {}, {{"dtype", static_cast<int64_t>(body.dtype(item))}}));
      results.push_back(body.op(Op::kSequenceInsert, {body.carry(call.type(empty_lists.back())), item}));
    }
    return results;
  });
}

constexpr Converter kControlFlowConverters[] = {
    {"If", branch},
    {"Loop", loop},
    {"Scan", scan},
    {"SequenceMap", sequence_map},
};

}  // namespace

Values add_loop(Composer& outer, ValueId trips, ValueId condition, const Values& initial, Ints rows,
                const std::function<Values(Iteration&)>& step) {
  const std::unique_ptr<Draft> body = build_body(outer.draft(), [&](Draft& draft) {
    Iteration iteration(draft);
    draft.graph.outputs = step(iteration);
  });
  require(body->graph.outputs.size() > initial.size(), "the body has too few outputs for {} carried values",
          initial.size());
  const size_t outputs = body->graph.outputs.size() - 1;
  const Values captures = body->captured();
  Node node;
  node.become(Op::kLoop);
  node.inputs = joined(joined({outer.as_scalar(trips), outer.as_scalar(condition)}, initial), captures);
  node.attributes = {{"carried", std::ssize(initial)}};
  if (!rows.empty()) node.set("row_shapes", std::move(rows));
  node.bodies = {body->finish(captures)};
  return outer.add_node(std::move(node), outputs);
}

std::span<const Converter> control_flow_converters() { return kControlFlowConverters; }

}  // namespace marquet::onnx
