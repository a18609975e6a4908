// A TFLite model's entry point: its signature, inputs, outputs and states.

#include <algorithm>

#include "formats/input_shapes.hpp"
#include "formats/tflite/call.hpp"
#include "formats/tflite/labels.hpp"
#include "graph/strings.hpp"

namespace marquet {
namespace tflite {
namespace {

// The first subgraph under its tensors' names. Those may repeat, which a caller's names can't.
Signature::Names tensor_names(const Subgraph& subgraph, const Ints& indices) {
  Signature::Names names;
  std::map<std::string, int64_t> owners;
  for (const int64_t index : indices) {
    std::string name = subgraph.tensors[index].name;
    while (owners.contains(name) && owners[name] != index) name = formatted("{}_{}", name, index);
    if (owners.emplace(name, index).second) names.emplace_back(name, index);
  }
  return names;
}

Signature choose_signature(ModelFile& file, const std::vector<Signature>& signatures,
                           const std::string& wanted, ImportedModel& model) {
  for (const Signature& signature : signatures) model.signatures.push_back(signature.key);
  if (wanted.empty()) {
    const Subgraph& first = file.subgraph(0);
    return {"", 0, tensor_names(first, first.inputs), tensor_names(first, first.outputs)};
  }
  for (const Signature& signature : signatures) {
    if (signature.key == wanted) return signature;
  }
  fail(Fault::kInvalidInput, "the model has no signature {}{}", Quoted{wanted},
       signatures.empty() ? ", nor any other" : formatted("; it has {}", quoted_list(model.signatures)));
}

// A signature lists its names alphabetically. Callers get them in the subgraph's order.
std::vector<Port> ports_of(Signature::Names& names, const Subgraph& subgraph, const Ints& indices) {
  std::map<int64_t, size_t> places;
  for (size_t place = 0; place < indices.size(); ++place) places.emplace(indices[place], place);
  std::set<std::string> seen;
  for (const auto& [name, index] : names) {
    require(places.contains(index), "the signature's {} is not an input or output of its subgraph",
            Quoted{name});
    require(seen.insert(name).second, "the signature has the name {} twice", Quoted{name});
  }
  std::stable_sort(names.begin(), names.end(),
                   [&](const auto& a, const auto& b) { return places[a.second] < places[b.second]; });
  const bool marks_ranks = std::ranges::any_of(subgraph.tensors, &FileTensor::has_rank);
  std::vector<Port> ports(names.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    const FileTensor& tensor = subgraph.tensors[names[i].second];
    ports[i].name = names[i].first;
    ports[i].declared = tensor.type;
    if (marks_ranks && !tensor.has_rank && tensor.shape.empty()) ports[i].declared.ranked = false;
    if (!has_fixed_shape(tensor.type)) ports[i].usual_shape = tensor.shape;
  }
  return ports;
}

// Whether an empty shape without `has_rank` is an unknown rank. Files from before that field lack it on every
// tensor, even on those with sizes, and mean a scalar.
bool tells_ranks(const Subgraph& subgraph) {
  const auto has_sizes = [](const FileTensor& tensor) { return !tensor.shape.empty(); };
  return std::ranges::any_of(subgraph.tensors, &FileTensor::has_rank) ||
         std::ranges::none_of(subgraph.tensors, has_sizes);
}

std::vector<Binding> add_inputs(Scope& scope, const Signature::Names& names, std::vector<Port>& ports) {
  const bool ranks_are_told = tells_ranks(scope.subgraph);
  std::map<int64_t, ValueId> values;
  for (size_t i = 0; i < names.size(); ++i) {
    const auto& [name, index] = names[i];
    const FileTensor& tensor = scope.subgraph.tensors[index];
    const bool usable = tensor.refusal.empty();
    if (!usable)
      scope.import.refusals[formatted("an input that {} is not supported", tensor.refusal)].insert(name);
    TensorType type = usable ? tensor.type : TensorType(DType::kFloat32);
    if (ranks_are_told && !tensor.has_rank && tensor.shape.empty()) type.ranked = false;
    if (usable && scope.import.options.shapes.contains(name)) {
      ports[i] = reshaped_port(ports[i], scope.import.options);
      type = ports[i].declared;
      check_quantization(type);
    }
    const ValueId value = scope.frame.builder.input(std::move(type), tensor.name);
    require(values.emplace(index, value).second, "input {} has two names in the signature",
            Quoted{tensor.name});
  }
  std::vector<Binding> arguments;
  for (const int64_t index : scope.subgraph.inputs) {
    require(values.contains(index), "the signature leaves out input {}",
            Quoted{scope.subgraph.tensors[index].name});
    arguments.push_back({values[index]});
  }
  return arguments;
}

void add_outputs(Scope& scope, const Signature::Names& names, ImportedModel& model) {
  for (size_t i = 0; i < names.size(); ++i) {
    const ValueId value = scope.read(names[i].second).value;
    if (value == kNone) unsupported("output {} is a resource handle", Quoted{names[i].first});
    model.graph.outputs.push_back(value);
    // Files give outputs that depend on data a made-up shape, or none.
    const TensorType& inferred = model.graph.type(value);
    TensorType& declared = model.outputs[i].declared;
    if (has_fixed_shape(inferred) || !shapes_agree(inferred, declared) || has_fixed_shape(declared))
      declared = inferred;
    if (has_fixed_shape(declared) || declared.shape.size() != model.outputs[i].usual_shape.size()) {
      model.outputs[i].usual_shape.clear();
    }
  }
}

void add_labels(ModelFile& file, const FileBytes& bytes, const Signature& signature, ImportedModel& model) {
  if (signature.subgraph != 0) return;
  const auto labels = output_labels(file.metadata_entry("TFLITE_METADATA"), bytes.bytes);
  const Ints& outputs = file.subgraph(0).outputs;
  for (size_t i = 0; !labels.empty() && i < model.outputs.size(); ++i) {
    const size_t place = std::ranges::find(outputs, signature.outputs[i].second) - outputs.begin();
    if (place < labels.size()) model.outputs[i].labels = labels[place];
  }
}

void close_states(Scope& scope) {
  Graph& graph = scope.frame.builder.graph();
  for (size_t i = 0; i < graph.states.size(); ++i) {
    const std::string& name = scope.frame.state_names[i];
    const TensorType before = graph.type(graph.states[i].before);
    const ValueId after = scope.frame.relabel(scope.frame.variables[name], before);
    if (!shapes_agree(before, graph.type(after))) {
      unsupported("variable {} changes its shape from {} to {}", Quoted{name}, before.shape,
                  graph.type(after).shape);
    }
    graph.states[i].after = after;
  }
}

}  // namespace

std::vector<SubgraphPorts> subgraph_ports(std::span<const std::byte> file) {
  Flatbuffer flatbuffer(file);
  std::vector<SubgraphPorts> ports;
  for (const Table& subgraph : flatbuffer.root()[schema::model::kSubgraphs])
    ports.emplace_back(subgraph[schema::subgraph::kInputs], subgraph[schema::subgraph::kOutputs]);
  return ports;
}

ImportedModel import_part(const FileBytes& file, const ImportOptions& options, ExternalBuffers external,
                          std::vector<Verdict>* survey) {
  ImportedModel model;
  model.format = "TFLite";
  Import import{.file{file, options.limits, external}, .options = options, .survey = survey};
  model.metadata = import.file.metadata();
  const std::vector<Signature> signatures = import.file.signatures();
  Signature signature = choose_signature(import.file, signatures, options.signature, model);
  for (const Signature& other : signatures) {
    if (other.subgraph != signature.subgraph) import.other_signatures.push_back(other.subgraph);
  }
  if (!import.other_signatures.empty()) import.file.share_buffers();
  for (const Subgraph* subgraph : reachable_subgraphs(import.file, {signature.subgraph})) {
    for (const FileOperator& op : subgraph->operators) ++model.operator_counts[operator_name(op)];
  }

  TargetGraph frame(model.graph, options.limits, TargetGraph::kModel);
  Scope scope(import, frame, signature.subgraph, 0);
  model.inputs = ports_of(signature.inputs, scope.subgraph, scope.subgraph.inputs);
  model.outputs = ports_of(signature.outputs, scope.subgraph, scope.subgraph.outputs);
  add_labels(import.file, file, signature, model);
  try {
    scope.run(add_inputs(scope, signature.inputs, model.inputs));
    if (import.refusals.empty()) {
      add_outputs(scope, signature.outputs, model);
      close_states(scope);
      model.variables = frame.state_names;
    }
  } catch (const Unsupported& error) {
    model.unsupported.emplace_back(error.what());
  }
  for (const auto& [reason, nodes] : import.refusals) {
    const std::vector<std::string> names(nodes.begin(), nodes.end());
    model.unsupported.push_back(formatted("{} (at {})", reason, quoted_list(names)));
  }
  return model;
}

}  // namespace tflite

ImportedModel import_tflite(const FileBytes& file, const ImportOptions& options) {
  return tflite::import_part(file, options, {}, nullptr);
}

}  // namespace marquet
