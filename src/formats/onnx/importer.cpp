// Walks a model's graphs and functions, resolves names, and hands each node to its converter.

#include <algorithm>
#include <set>
#include <utility>

#include "base/interruption.hpp"
#include "base/os/huge_pages.hpp"
#include "formats/import.hpp"
#include "formats/input_shapes.hpp"
#include "formats/onnx/survey.hpp"

namespace marquet::onnx {
namespace {

// Stands for a value that something unsupported would have made. Nodes that read one are passed over.
constexpr ValueId kLost = -2;
// Stands for a name that a scope has not defined.
constexpr ValueId kUndefined = -3;
// Thrown when a subgraph has such a value as an output.
struct LostOutput {};

// One for each of a graph's.
using Initializers = std::vector<ConstantPtr>;

// What all the scopes of one model share.
struct Session {
  const ModelProto& model;
  const ImportOptions& options;
  TensorReader tensors;
  std::vector<std::string>& unsupported;
  std::set<std::string> reported{};

  // Notes what is unsupported, unless that has been said of a node or tensor of another name. Throws any
  // other fault.
  void report(Fault fault, const std::string& message, std::string_view name) {
    if (fault != Fault::kUnsupported) fail(fault, "{}", message);
    const std::string quoted = formatted("{}", Quoted{name});
    std::string nameless = message;
    nameless.erase(std::min(message.find(quoted), message.size()), quoted.size());
    if (reported.insert(std::move(nameless)).second) unsupported.push_back(message);
  }
};

// What the nodes of one function call, or of the model's own graph, have in common.
struct FunctionContext {
  const Opsets& opsets;
  std::map<std::string_view, const AttributeProto*> attributes{};
  std::string caller{};
};

// The names of one graph or function body.
class Scope final : public Surroundings {
 public:
  // Values take the file's names if `names_values`, which is so for one scope of each draft.
  Scope(Session& session, const FunctionContext& context, const GraphProto& graph, Draft& draft,
        const Scope* outer, bool names_values)
      : session_(session),
        context_(context),
        graph_(graph),
        draft_(draft),
        outer_(outer),
        names_values_(names_values),
        values_(graph.name_count, kUndefined) {}

  TensorReader& tensors() const override { return session_.tensors; }

  Values expand(const GraphProto& graph, Draft& draft, const Values& arguments) const override {
    Scope inner(session_, context_, graph, draft, this, &draft != &draft_);
    Initializers initializers;
    inner.add_initializers(initializers);
    auto argument = arguments.begin();
    for (const ValueInfo& input : graph.inputs) {
      if (argument != arguments.end()) {
        inner.values_[inner.number_of(input.name)] = *argument++;
      } else {
        require(inner.own(input.name) != nullptr, "the subgraph's input {} gets no value",
                Quoted{input.name});
      }
    }
    require(argument == arguments.end(), "the subgraph has {} inputs, but needs {}", graph.inputs.size(),
            arguments.size());
    const Values outputs = inner.add_nodes();
    if (std::count(outputs.begin(), outputs.end(), kLost) > 0) throw LostOutput{};
    require(std::count(outputs.begin(), outputs.end(), kNone) == 0, "an output of the subgraph has no value");
    return outputs;
  }

  // Reads those that `constants` lacks.
  void add_initializers(Initializers& constants) {
    constants.resize(graph_.initializers.size());
    for (size_t i = 0; i < constants.size(); ++i) {
      const auto& [name, message, sparse, number] = graph_.initializers[i];
      require(std::exchange(values_[number], kLost) == kUndefined, "initialiser {} is defined twice",
              Quoted{name});
      try {
        if (!constants[i]) constants[i] = sparse ? tensors().sparse(message) : tensors().dense(message);
        define({name, number}, draft_.builder.constant(constants[i]));
      } catch (const Error& error) {
        session_.report(fault_of(error), formatted("tensor {}: {}", Quoted{name}, error.what()), name);
      }
    }
  }

  // Returns the graph's outputs.
  Values add_nodes() {
    const std::string source = draft_.builder.source();
    for (const NodeProto& node : graph_.nodes) add_node(node);
    draft_.builder.set_source(source);
    Values outputs;
    for (const ValueInfo& output : graph_.outputs)
      outputs.push_back(find({output.name, number_of(output.name)}));
    return outputs;
  }

  // For a name that its graph defines.
  void define(std::string_view name, ValueId value) { define({name, number_of(name)}, value); }

  // Null unless this scope itself defines the name.
  const ValueId* own(std::string_view name) const {
    const int32_t* number = graph_.numbers.find(name);
    return number == nullptr || values_[*number] == kUndefined ? nullptr : &values_[*number];
  }

 private:
  int32_t number_of(std::string_view name) const { return *graph_.numbers.find(name); }

  void define(const Operand& defined, ValueId value) {
    values_[defined.number] =
        names_values_ && value >= 0 ? draft_.builder.named(value, std::string(defined.name)) : value;
  }

  ValueId find(const Operand& read) const {
    if (read.name.empty()) return kNone;
    if (values_[read.number] != kUndefined) return values_[read.number];
    for (const Scope* scope = outer_; scope != nullptr; scope = scope->outer_) {
      if (const ValueId* value = scope->own(read.name))
        return *value < 0 ? *value : draft_.capture(scope->draft_, *value);
    }
    invalid("value {} is not defined by any node, input or initialiser", Quoted{read.name});
  }

  void add_node(const NodeProto& node) {
    check_interruption();
    draft_.builder.set_source(source_of(node));
    Values outputs;
    try {
      outputs = convert(node);
    } catch (const LabelledError& error) {
      session_.report(error.fault, error.message, source_of(node));
    } catch (const Error& error) {
      session_.report(fault_of(error), formatted("{}: {}", node.label(), error.what()), node.name);
    } catch (const LostOutput&) {
      outputs.clear();
    }
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      if (!node.outputs[index].name.empty())
        define(node.outputs[index], outputs.empty() ? kLost : outputs[index]);
    }
  }

  // Inside a function, "caller/node", up to a length that keeps nested calls from multiplying it.
  std::string source_of(const NodeProto& node) const {
    constexpr size_t kLongestPath = 512;
    if (context_.caller.empty()) return std::string(node.name);
    return formatted("{}/{}", context_.caller, node.name.substr(0, kLongestPath)).substr(0, kLongestPath);
  }

  // Returns nothing for a node that is passed over.
  Values convert(const NodeProto& node) {
    Values inputs;
    inputs.reserve(node.inputs.size());
    for (const Operand& input : node.inputs) inputs.push_back(find(input));
    const Meaning meaning = meaning_of(node, session_.model, session_.options);
    if (!meaning || std::count(inputs.begin(), inputs.end(), kLost) > 0) return {};
    Values outputs = meaning.function != nullptr ? call_function(node, *meaning.function, inputs)
                                                 : call_operator(node, meaning, std::move(inputs));
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      if (!node.outputs[index].name.empty() && (index >= outputs.size() || outputs[index] == kNone)) {
        unsupported("output {} ({}) is not supported", index, Quoted{node.outputs[index].name});
      }
    }
    return outputs;
  }

  Values call_operator(const NodeProto& node, const Meaning& meaning, Values inputs) {
    Call call(draft_, *this, node, opset_of(node), std::move(inputs), arguments_of(node));
    // A hint about working in place.
    if (node.domain.empty() && call.opset() < 6) call.disregard("consumed_inputs");
    Values outputs;
    if (meaning.custom != nullptr) {
      Node custom;
      custom.become(*meaning.custom);
      custom.inputs = call.inputs();
      custom.attributes = call.all_attributes();
      outputs = call.add_node(std::move(custom), call.output_count());
    } else if (meaning.converter->convert != nullptr) {
      outputs = meaning.converter->convert(call);
    } else {
      Attributes attributes = call.attributes(meaning.converter->attributes);
      Values operands = call.inputs();
      // An attribute that is not handled may be why the operands seem not to fit.
      call.finish();
      outputs = call.same_op(std::move(operands), std::move(attributes));
    }
    call.finish();
    return outputs;
  }

  Values call_function(const NodeProto& node, const FunctionProto& function, const Values& inputs) {
    const GraphProto& body = function.body;
    require(inputs.size() <= body.inputs.size() && node.outputs.size() <= body.outputs.size(),
            "the function has only {} inputs and {} outputs", body.inputs.size(), body.outputs.size());
    FunctionContext context{function.opsets, {}, draft_.builder.source()};
    for (const std::string_view name : function.attribute_names) context.attributes[name] = nullptr;
    for (const AttributeProto& attribute : function.defaults) context.attributes[attribute.name] = &attribute;
    for (const Argument& argument : arguments_of(node)) {
      require(context.attributes.contains(argument.name), "the function has no attribute {}",
              Quoted{argument.name});
      context.attributes[argument.name] = argument.value;
    }
    Scope inner(session_, context, body, draft_, nullptr, false);
    for (size_t index = 0; index < body.inputs.size(); ++index) {
      inner.define(body.inputs[index].name, index < inputs.size() ? inputs[index] : kNone);
    }
    return inner.add_nodes();
  }

  std::vector<Argument> arguments_of(const NodeProto& node) const {
    std::vector<Argument> arguments;
    for (const AttributeProto& attribute : node.attributes) {
      const AttributeProto* value = &attribute;
      if (!attribute.reference.empty()) {
        const auto found = context_.attributes.find(attribute.reference);
        value = found == context_.attributes.end() ? nullptr : found->second;
        if (value != nullptr && (value->graph || value->kind == AttributeProto::Kind::kGraph))
          unsupported("a graph as a function's attribute is not supported");
      }
      if (value != nullptr) arguments.push_back({attribute.name, value});
    }
    return arguments;
  }

  int64_t opset_of(const NodeProto& node) const {
    for (const Opsets* opsets : {&context_.opsets, &session_.model.opsets}) {
      const auto found = opsets->find(node.domain);
      if (found == opsets->end()) continue;
      require(found->second >= 1, "its domain has the opset {}", found->second);
      if (node.domain.empty() && found->second > kNewestOpset) {
        unsupported("opset {} is newer than the newest that is supported, {}", found->second, kNewestOpset);
      }
      return found->second;
    }
    require(!node.domain.empty(), "the file names no opset for the default domain");
    return 1;
  }

  Session& session_;
  const FunctionContext& context_;
  const GraphProto& graph_;
  Draft& draft_;
  const Scope* outer_;
  bool names_values_;
  Values values_;  // By number.
};

Port port_of(const ValueInfo& info) { return {std::string(info.name), info.type, info.axis_names, {}}; }

// The listing may leave open what the initialiser fixes. Where they contradict, the graph has the
// initialiser.
Port overridable_port(const ValueInfo& input, const TensorType& stored) {
  const bool agrees = stored.dtype == input.type.dtype && shapes_agree(stored, input.type);
  return agrees ? port_of(input) : Port{std::string(input.name), stored, {}, {}};
}

void add_inputs(Session& session, Scope& scope, Draft& draft, const Overrides& overrides,
                ImportedModel& result) {
  std::set<std::string_view> listed;
  for (const ValueInfo& input : session.model.graph.inputs) {
    require(!input.name.empty(), "an input has no name");
    if (!listed.insert(input.name).second) continue;
    if (const ValueId* initializer = scope.own(input.name)) {
      if (*initializer == kLost) continue;
      const Port& port =
          result.overridable.emplace_back(overridable_port(input, draft.graph.type(*initializer)));
      const auto fed = overrides.find(port.name);
      if (fed == overrides.end()) continue;
      draft.graph.values[*initializer].name.clear();
      const ValueId given = draft.builder.input(port.declared, port.name);
      scope.define(input.name, fed->second ? draft.builder.constant(fed->second) : given);
      result.inputs.push_back(port);
      continue;
    }
    const Port& port = result.inputs.emplace_back(reshaped_port(port_of(input), session.options));
    if (input.unsupported_type.empty()) {
      require(input.type.dtype != DType::kUndefined, "input {} has no element type", Quoted{input.name});
      scope.define(input.name, draft.builder.input(port.declared, port.name));
    } else {
      session.unsupported.push_back(
          formatted("input {}: the {} type is not supported", Quoted{input.name}, input.unsupported_type));
      scope.define(input.name, kLost);
    }
  }
}

// All that an import reads. A later one starts from what the first has left here.
struct Source {
  FileBytes file;
  ImportOptions options;
  ExternalFiles external;
  Initializers initializers{};
};

ImportedModel import_source(Source source, const Overrides& overrides) {
  const ImportOptions& options = source.options;
  const std::span<const std::byte> bytes = source.file.bytes;
  const ModelProto model =
      parse_model({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, options.limits);
  if (!options.signature.empty()) {
    fail(Fault::kInvalidInput, "signature {} was asked for, but ONNX models have none",
         Quoted{options.signature});
  }
  ImportedModel result;
  const auto opset = model.opsets.find("");
  result.format = opset == model.opsets.end() ? "ONNX" : formatted("ONNX opset {}", opset->second);
  result.metadata = model.metadata;
  survey(model, options, result);

  Session session{model, options, TensorReader(source.file, source.external, options.limits),
                  result.unsupported};
  Draft draft(options.limits);
  const FunctionContext context{model.opsets};
  // Converters add a few more.
  reserve_large(draft.graph.values, model.graph.name_count + model.graph.name_count / 8);
  reserve_large(draft.graph.nodes, model.graph.nodes.size() + model.graph.nodes.size() / 8);
  Scope scope(session, context, model.graph, draft, nullptr, true);
  scope.add_initializers(source.initializers);
  add_inputs(session, scope, draft, overrides, result);
  for (const ValueInfo& output : model.graph.outputs) {
    require(!output.name.empty(), "an output has no name");
    result.outputs.push_back(port_of(output));
  }
  draft.graph.outputs = scope.add_nodes();
  std::erase(draft.graph.outputs, kLost);
  require(!result.outputs.empty(), "the graph has no outputs");
  result.graph = std::move(draft.graph);
  if (result.unsupported.empty()) suggest_cache_shapes(result);
  result.files = source.external.opened();
  if (!result.overridable.empty()) {
    result.with_overrides = [kept = std::move(source)](const Overrides& fed) {
      return import_source(kept, fed);
    };
  }
  return result;
}

}  // namespace
}  // namespace marquet::onnx

namespace marquet {

ImportedModel import_onnx(const FileBytes& file, const ImportOptions& options) {
  return onnx::import_source({file, options, onnx::ExternalFiles(file, options)}, {});
}

}  // namespace marquet
