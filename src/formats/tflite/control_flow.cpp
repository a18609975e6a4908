// Operators that call subgraphs, and resource variables.
//
// A body can't reach the outer graph's variables, so they go in as further inputs and come back as further
// outputs. That keeps their reads and writes in the file's order at every depth.

#include <algorithm>
#include <utility>

#include "formats/tflite/call.hpp"
#include "ops/apply.hpp"

namespace marquet::tflite {
namespace {

enum Code : uint8_t {
  kIf = 118,
  kWhile = 119,
  kCallOnce = 129,
  kReadVariable = 143,
  kAssignVariable = 144,
  kComposite = 206,
  kCase = 209,
};

// In the order of the operator's options.
Ints called_subgraphs(const FileOperator& op) {
  constexpr Scalar<int32_t> kFirst{0}, kSecond{1};
  const Operator* row = find_operator(op);
  const Table options = op.options(row != nullptr ? row->options : 0);
  switch (op.code) {
    case kIf:
    case kWhile:
      return {options[kFirst], options[kSecond]};
    case kCallOnce:
      return {options[kFirst]};
    case kComposite:
      return {options[kSecond]};
    case kCase:
      return options.integers(List<int32_t>{0});
    default:
      return {};
  }
}

std::vector<Binding> bindings_from(const Call& call, size_t first) {
  std::vector<Binding> bindings;
  for (size_t i = first; i < call.input_count(); ++i) bindings.push_back(call.binding(i));
  return bindings;
}

std::vector<Binding> run_subgraph(const Call& call, TargetGraph& frame, int64_t index,
                                  const std::vector<Binding>& arguments) {
  return Scope(call.scope.import, frame, index, call.scope.depth + 1).run(arguments);
}

// The variables that the operator's subgraphs may touch.
std::vector<std::string> shared_variables(const Call& call) {
  bool touched = false;
  for (const Subgraph* subgraph :
       reachable_subgraphs(call.scope.import.file, called_subgraphs(call.source))) {
    call.scope.import.expanded += std::ssize(subgraph->operators) / 16;
    for (const FileOperator& op : subgraph->operators)
      touched |= op.code == kReadVariable || op.code == kAssignVariable;
    for (int64_t index = 0; index < std::ssize(subgraph->tensors); ++index) {
      const FileTensor& tensor = subgraph->tensors[index];
      if (!tensor.variable || !tensor.refusal.empty()) continue;
      call.scope.variable(variable_name(*subgraph, index), tensor);
      touched = true;
    }
  }
  std::vector<std::string> names;
  for (const auto& [name, value] : call.scope.frame.variables) {
    if (touched) names.push_back(name);
  }
  return names;
}

// Whether a body needs an input to see this. Constants and handles need none.
bool is_passed(const TargetGraph& frame, const Binding& binding) {
  return binding.value != kNone && frame.builder.graph().constant(binding.value) == nullptr;
}

// A control-flow body under construction.
struct Body {
  explicit Body(const TargetGraph& around, TargetGraph::Role role = TargetGraph::kBody)
      : outer(around.builder.graph()), frame(*graph, around.builder.limits(), role) {
    frame.builder.set_source(around.builder.source());
  }

  Binding capture(const Binding& binding) {
    if (binding.value == kNone) return binding;
    const Value& value = outer.values[binding.value];
    return {value.constant ? frame.builder.constant(value.constant, value.type.quantization)
                           : frame.builder.input(value.type)};
  }
  void add_output(const Binding& result, const TensorType& type) {
    if (result.value == kNone) unsupported("a resource handle that depends on the run is not supported");
    graph->outputs.push_back(frame.relabel(result.value, type));
  }

  const Graph& outer;
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  TargetGraph frame;
};

ValueId truth_of(GraphBuilder& builder, ValueId value) {
  require(value != kNone && builder.type(value).dtype == DType::kBool, "the condition is not a bool");
  return builder.op(Op::kReshape, {value, builder.integers({})});
}

// Runs one of the subgraphs. The operands start with a test for each subgraph but the last.
std::vector<Binding> choose(const Call& call, TargetGraph& frame, std::span<const int64_t> subgraphs,
                            const std::vector<Binding>& operands, size_t tests,
                            const std::vector<std::string>& variables) {
  if (tests == 0) return run_subgraph(call, frame, subgraphs[0], operands);
  const std::vector<Binding> rest(operands.begin() + 1, operands.end());
  Node node;
  node.become(Op::kIf);
  node.inputs = {operands[0].value};
  for (const Binding& operand : rest) {
    if (is_passed(frame, operand)) node.inputs.push_back(operand.value);
  }
  std::vector<TensorType> types;
  types.reserve(call.output_count() + variables.size());
  for (size_t i = 0; i < call.output_count(); ++i) types.push_back(call.declared(i));
  for (const std::string& name : variables) {
    node.inputs.push_back(frame.variables[name]);
    types.push_back(frame.builder.type(node.inputs.back()));
  }
  for (const bool taken : {true, false}) {
    Body body(frame);
    std::vector<Binding> inner;
    inner.reserve(rest.size());
    for (const Binding& operand : rest) inner.push_back(body.capture(operand));
    for (const std::string& name : variables) {
      body.frame.variables[name] = body.frame.builder.input(frame.builder.type(frame.variables[name]));
    }
    if (taken) inner.erase(inner.begin(), inner.begin() + static_cast<int64_t>(tests - 1));
    std::vector<Binding> results =
        choose(call, body.frame, subgraphs.subspan(taken ? 0 : 1), inner, taken ? 0 : tests - 1, variables);
    call.require_outputs(results.size());
    for (const std::string& name : variables) results.push_back({body.frame.variables[name]});
    for (size_t i = 0; i < results.size(); ++i) body.add_output(results[i], types[i]);
    node.bodies.push_back(body.graph);
  }
  if (types.empty()) return {};
  const std::vector<ValueId> outputs = frame.builder.add(std::move(node), types);
  std::vector<Binding> results;
  results.reserve(call.output_count());
  for (size_t i = 0; i < call.output_count(); ++i) results.push_back({outputs[i]});
  for (size_t i = 0; i < variables.size(); ++i) frame.variables[variables[i]] = outputs[results.size() + i];
  return results;
}

// IF has two subgraphs and a condition. CASE has any number and an index, which picks the last when outside.
void branch(Call& call) {
  const Ints subgraphs = called_subgraphs(call.source);
  require(!subgraphs.empty(), "it has no branches");
  if (std::ssize(subgraphs) > call.builder.limits().nesting)
    fail(Fault::kLimit, "a CASE has too many branches");
  std::vector<Binding> operands;
  for (int64_t i = 0; i + 1 < std::ssize(subgraphs); ++i) {
    const ValueId test =
        call.source.code == kIf ? call.input(0) : call.op(Op::kEqual, {call.list(0), call.ints({i})});
    operands.push_back({truth_of(call.builder, test)});
  }
  for (const Binding& argument : bindings_from(call, 1)) operands.push_back(argument);
  for (const Binding& result :
       choose(call, call.scope.frame, subgraphs, operands, subgraphs.size() - 1, shared_variables(call))) {
    call.set(result);
  }
}

// Opens the sizes of `type` in which `other` differs. Returns whether there were any.
bool widen(TensorType& type, const TensorType& other) {
  const TensorType before = type;
  if (!other.ranked || other.rank() != type.rank()) {
    type.ranked = false;
    type.shape.clear();
  }
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis] != other.shape[axis]) type.shape[axis] = kUnknown;
  }
  return type.ranked != before.ranked || type.shape != before.shape;
}

// WHILE as a Loop, whose condition is worked out once before it and again at the end of its body.
class WhileLoop {
 public:
  explicit WhileLoop(Call& call)
      : call_(call),
        subgraphs_(called_subgraphs(call.source)),
        arguments_(bindings_from(call, 0)),
        variables_(shared_variables(call)) {
    const Subgraph& body = call.scope.import.file.subgraph(subgraphs_[1]);
    call.require_outputs(arguments_.size());
    require(body.inputs.size() == arguments_.size() && body.outputs.size() == arguments_.size(),
            "its body doesn't take and give its {} tensors", arguments_.size());
    for (size_t i = 0; i < arguments_.size(); ++i) {
      (arguments_[i].value != kNone && body.inputs[i] != body.outputs[i] ? carried_ : unchanged_)
          .push_back(i);
    }
  }

  void translate() {
    TargetGraph& frame = call_.scope.frame;
    Node node;
    node.become(Op::kLoop);
    node.inputs = {kNone, condition(frame, arguments_)};
    for (const size_t i : carried_) node.inputs.push_back(arguments_[i].value);
    for (const std::string& name : variables_) node.inputs.push_back(frame.variables[name]);
    for (size_t i = 2; i < node.inputs.size(); ++i) types_.push_back(call_.type(node.inputs[i]));
    if (types_.empty()) unsupported("a loop that changes nothing is not supported");
    for (const size_t i : unchanged_) {
      if (is_passed(frame, arguments_[i])) node.inputs.push_back(arguments_[i].value);
    }
    node.set("carried", std::ssize(types_));
    // The body is built for the first shapes, and again for as long as it changes a size taken as fixed.
    for (bool widened = true; widened;) {
      node.bodies = {build_body()};
      widened = false;
      const Graph& body = *node.bodies[0];
      for (size_t i = 0; i < types_.size(); ++i) widened |= widen(types_[i], body.type(body.outputs[i + 1]));
    }
    const std::vector<ValueId> outputs = call_.builder.add(std::move(node), types_);
    auto output = outputs.begin();
    for (const size_t i : carried_) arguments_[i].value = *output++;
    for (const std::string& name : variables_) frame.variables[name] = *output++;
    for (const Binding& result : arguments_) call_.set(result);
  }

 private:
  ValueId condition(TargetGraph& frame, const std::vector<Binding>& arguments) const {
    const std::vector<Binding> results = run_subgraph(call_, frame, subgraphs_[0], arguments);
    require(results.size() == 1, "its condition has {} outputs", results.size());
    return truth_of(frame.builder, results[0].value);
  }

  std::shared_ptr<const Graph> build_body() const {
    Body body(call_.scope.frame);
    GraphBuilder& builder = body.frame.builder;
    builder.input({DType::kInt64, {}});
    builder.input({DType::kBool, {}});
    std::vector<Binding> arguments(arguments_.size());
    auto type = types_.begin();
    for (const size_t i : carried_) arguments[i].value = builder.input(*type++);
    for (const std::string& name : variables_) body.frame.variables[name] = builder.input(*type++);
    for (const size_t i : unchanged_) arguments[i] = body.capture(arguments_[i]);

    const std::vector<Binding> results = run_subgraph(call_, body.frame, subgraphs_[1], arguments);
    for (const size_t i : unchanged_) {
      if (results[i].variable != arguments[i].variable)
        unsupported("a loop that swaps resource handles is not supported");
    }
    body.graph->outputs = {condition(body.frame, results)};
    type = types_.begin();
    for (const size_t i : carried_) body.add_output(results[i], *type++);
    for (const std::string& name : variables_) body.add_output({body.frame.variables[name]}, *type++);
    return body.graph;
  }

  Call& call_;
  Ints subgraphs_;
  std::vector<Binding> arguments_;
  std::vector<std::string> variables_;
  std::vector<size_t> carried_;    // Places among the arguments.
  std::vector<size_t> unchanged_;  // The others, which the body hands on as they came.
  std::vector<TensorType> types_;  // Of the carried arguments, then of the variables.
};

void while_loop(Call& call) { WhileLoop(call).translate(); }

void composite(Call& call) {
  if (translate_known_composite(call)) return;
  const int64_t decomposition = called_subgraphs(call.source)[0];
  for (const Binding& result : run_subgraph(call, call.scope.frame, decomposition, bindings_from(call, 0)))
    call.set(result);
}

// The subgraph has no inputs, so it runs now, and what it leaves in variables is their initial state.
// What it leaves in tables is all that they ever hold.
void initialize(const Call& call, int64_t index) {
  if (!call.scope.import.initialized.insert(index).second) return;
  Body body(call.scope.frame, TargetGraph::kInitializer);
  run_subgraph(call, body.frame, index, {});
  if (!call.scope.import.refusals.empty()) return;
  Graph& graph = *body.graph;
  const Limits& limits = call.builder.limits();
  int64_t folded_bytes = 0;
  for (const Node& node : graph.nodes) {
    // Folding may have settled sizes that were open when the node was made.
    infer_types(graph, node, limits);
    if (!can_fold(graph, node)) unsupported("its subgraph's {} can't be run while loading", node.label());
    // A size that depends on data is known only afterwards.
    const auto bytes_with_results = [&] {
      int64_t bytes = folded_bytes;
      for (const ValueId output : node.outputs)
        bytes = checked_add(bytes, std::max<int64_t>(graph.type(output).bytes(), 0));
      return bytes;
    };
    if (bytes_with_results() > limits.folded_bytes || is_too_slow_to_fold(graph, node, limits)) {
      fail(Fault::kLimit, "{}: folding it would pass the folded_bytes limit of {}", node.label(),
           limits.folded_bytes);
    }
    fold(graph, node, limits);
    folded_bytes = bytes_with_results();
  }
  for (const auto& [name, table] : body.frame.tables)
    call.scope.import.tables[name] = {graph.values[table.keys].constant, graph.values[table.values].constant};
  for (const auto& [name, value] : body.frame.variables) {
    if (call.scope.frame.variables.contains(name)) unsupported("variable {} is used before it", Quoted{name});
    call.scope.add_state(name, graph.constant(value)->tensor(), graph.type(value).quantization);
  }
}

void call_once(Call& call) { initialize(call, called_subgraphs(call.source)[0]); }

void var_handle(Call& call) {
  constexpr Text kContainer{0}, kName{1};
  initialize_as_other_signatures(call);
  call.set(Binding{kNone, formatted("{}/{}", call.options[kContainer], call.options[kName])});
}

std::string handled_variable(const Call& call) {
  std::string name = call.binding(0).variable;
  require(name.find('/') != std::string::npos, "input 0 is not the handle of a variable");
  return name;
}

void read_variable(Call& call) {
  call.set(call.relabel(call.scope.variable(handled_variable(call), call.output_tensor()), call.declared()));
}

void assign_variable(Call& call) {
  const std::string name = handled_variable(call);
  TargetGraph& frame = call.scope.frame;
  if (!frame.variables.contains(name) && frame.role == TargetGraph::kBody) {
    unsupported("variable {} gets its first value inside a body", Quoted{name});
  }
  if (frame.role == TargetGraph::kModel && !call.scope.import.other_signatures.empty())
    call.scope.variable(name, call.input_tensor(1));
  frame.variables[name] = call.input(1);
}

constexpr Operator kControlFlowOperators[] = {
    {kIf, "IF", branch, 92},
    {kWhile, "WHILE", while_loop, 93},
    {kCallOnce, "CALL_ONCE", call_once, 103},
    {142, "VAR_HANDLE", var_handle, 111},
    {kReadVariable, "READ_VARIABLE", read_variable},
    {kAssignVariable, "ASSIGN_VARIABLE", assign_variable},
    {kComposite, "STABLEHLO_COMPOSITE", composite, 1021},
    {kCase, "STABLEHLO_CASE", branch, 1023},
};

}  // namespace

std::span<const Operator> control_flow_operators() { return kControlFlowOperators; }

void initialize_as_other_signatures(const Call& call) {
  Import& import = call.scope.import;
  if (call.scope.frame.role != TargetGraph::kModel || !import.initialized.empty() ||
      std::exchange(import.has_sought_initializers, true)) {
    return;
  }
  for (const int64_t subgraph : import.other_signatures) {
    for (const FileOperator& op : import.file.subgraph(subgraph).operators) {
      if (op.code == kCallOnce) initialize(call, called_subgraphs(op)[0]);
    }
  }
}

std::vector<const Subgraph*> reachable_subgraphs(ModelFile& file, const Ints& roots) {
  std::vector<const Subgraph*> found;
  std::set<int64_t> seen;
  const auto add = [&](const Ints& indices) {
    for (const int64_t index : indices) {
      if (seen.insert(index).second) found.push_back(&file.subgraph(index));
    }
  };
  add(roots);
  for (size_t next = 0; next < found.size(); ++next) {
    for (const FileOperator& op : found[next]->operators) add(called_subgraphs(op));
  }
  return found;
}

}  // namespace marquet::tflite
