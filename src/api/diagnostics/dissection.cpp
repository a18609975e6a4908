#include <algorithm>
#include <unordered_set>

#include "api/diagnostics/diagnostics.hpp"
#include "api/model.hpp"
#include "graph/names.hpp"

namespace marquet {
namespace {

ImportedModel import_for(const std::string& path, const Compiler& compiler, const Bindings& inputs) {
  ImportedModel model = import_model(open_model_file(path, compiler.options), import_options_of(compiler));
  Overrides overrides;
  for (const Binding& given : inputs) {
    if (std::ranges::count(model.overridable, given.name, &Port::name) > 0)
      overrides[given.name] = std::make_shared<Constant>(Tensor::copy_of(given.tensor));
  }
  if (!overrides.empty()) model = model.with_overrides(overrides);
  model.overridable.clear();
  return model;
}

// Gives each result a name that nothing else has.
void name_results(ImportedModel& model) {
  Graph& graph = model.graph;
  std::unordered_set<std::string> taken{""};
  for (size_t i = 0; i < model.inputs.size(); ++i)
    taken.insert(graph.values[graph.inputs[i]].name = model.inputs[i].name);
  for (const State& state : graph.states) {
    std::string& name = graph.values[state.before].name;
    if (!taken.insert(name).second) name.clear();
  }
  std::unordered_map<std::string, ValueId> ports;
  for (size_t i = 0; i < model.outputs.size(); ++i) ports.emplace(model.outputs[i].name, graph.outputs[i]);
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) {
      std::string& name = graph.values[output].name;
      const auto port = ports.find(name);
      if ((port != ports.end() && port->second != output) || !taken.insert(name).second) name.clear();
    }
  }
  name_values(graph);
}

bool makes_steps(const Graph& graph, const Node& node, size_t output) {
  if (graph.type(node.outputs[output]).quantization) return true;
  if (node.op == Op::kReinterpret) return true;
  return is_one_of(node.op, {Op::kQuantizeLinear, Op::kDynamicQuantizeLinear}) &&
         is_integer(graph.type(node.outputs[output]).dtype);
}

}  // namespace

struct Dissection::Impl {
  // The parts that run on one side share its backends, which may be slow to start.
  struct Backends {
    std::vector<ChosenBackend> chosen;
    Options options;
  };

  Backends sides[2];
  Graph graph;
  std::vector<bool> is_arithmetic;  // Per value.
  std::vector<NodeId> ids;          // Of `nodes`.
  std::vector<NodeInfo> nodes;
  std::unordered_map<std::string, std::string> outputs;
  std::unordered_map<std::string, ValueId> named;
  std::unordered_map<ValueId, Tensor> tensors;
  std::unordered_set<std::string> quantized;

  void list_nodes() {
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      const Node& node = graph.nodes[id];
      if (node.outputs.empty() || is_arithmetic[node.outputs[0]]) continue;
      ids.push_back(id);
      NodeInfo& info = nodes.emplace_back(NodeInfo{node.name, std::string(node.op_name()), {}, {}});
      for (const ValueId input : node.inputs) {
        if (input != kNone && !is_arithmetic[input]) info.inputs.push_back(name_of(graph, input));
      }
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        info.outputs.push_back(name_of(graph, node.outputs[i]));
        if (makes_steps(graph, node, i)) quantized.insert(info.outputs.back());
      }
    }
  }

  // Carried inputs become state only in a model, so the run is asked for inputs and states too.
  void run_whole(ImportedModel model, const Bindings& inputs) {
    std::vector<ValueId> values = graph.inputs;
    for (const State& state : graph.states) values.push_back(state.before);
    for (const Node& node : graph.nodes)
      values.insert(values.end(), node.outputs.begin(), node.outputs.end());
    std::vector<std::string> names;
    names.reserve(values.size());
    for (const ValueId value : values) named.emplace(names.emplace_back(name_of(graph, value)), value);
    if (names.empty()) return;
    const Backends& other = sides[static_cast<int>(Side::kOther)];
    const Outputs made =
        make_model(std::move(model), {other.chosen, other.options}).run(inputs, {.outputs = names});
    for (size_t i = 0; i < values.size(); ++i) tensors.emplace(values[i], made[i]);
  }
};

Dissection::Dissection(const std::string& path, const Options& tested, const Options& other,
                       const Bindings& inputs)
    : impl_(std::make_unique<Impl>()) {
  const Compiler compiler = make_compiler(tested);
  const Compiler other_compiler = make_compiler(other);
  impl_->sides[static_cast<int>(Side::kTested)] = {compiler.backends, compiler.options};
  impl_->sides[static_cast<int>(Side::kOther)] = {other_compiler.backends, other_compiler.options};
  ImportedModel model = import_for(path, compiler, inputs);
  simplify_for(model.graph, compiler);
  name_results(model);
  impl_->graph = model.graph;
  impl_->is_arithmetic = find_shape_arithmetic(model.graph, compiler.options.limits);
  impl_->list_nodes();
  for (size_t i = 0; i < model.outputs.size(); ++i)
    impl_->outputs.emplace(model.outputs[i].name, name_of(model.graph, model.graph.outputs[i]));
  impl_->run_whole(std::move(model), inputs);
}

Dissection::~Dissection() = default;

const std::vector<NodeInfo>& Dissection::nodes() const { return impl_->nodes; }
const std::string& Dissection::tensor_of(const std::string& output) const {
  return impl_->outputs.at(output);
}
bool Dissection::is_quantized(const std::string& tensor) const { return impl_->quantized.contains(tensor); }

const Tensor& Dissection::expected(const std::string& tensor) const {
  return impl_->tensors.at(impl_->named.at(tensor));
}

Outputs Dissection::run(Side side, std::span<const size_t> nodes, const std::vector<std::string>& outputs,
                        const Bindings& instead) const {
  const Graph& whole = impl_->graph;
  ImportedModel part;
  Graph& graph = part.graph;
  Bindings inputs;
  std::unordered_map<ValueId, ValueId> own;
  const auto add = [&](ValueId value) {
    graph.values.push_back(whole.values[value]);
    return own[value] = static_cast<ValueId>(graph.values.size() - 1);
  };
  const auto add_input = [&](ValueId value) {
    const ValueId id = add(value);
    Value& added = graph.values[id];
    if (added.constant) return id;
    const auto given = std::ranges::find(instead, added.name, &Binding::name);
    const TensorView& tensor = given == instead.end() ? impl_->tensors.at(value) : given->tensor;
    // Backends get shape arithmetic as constants, here as in a plan.
    if (impl_->is_arithmetic[value] && added.type.is_tensor()) {
      added.type = TensorType(tensor.dtype(), tensor.shape(), added.type.quantization);
      added.constant = std::make_shared<Constant>(Tensor::copy_of(tensor));
    } else {
      graph.inputs.push_back(id);
      part.inputs.push_back({added.name, added.type, {}, {}});
      inputs.push_back({added.name, tensor});
    }
    return id;
  };
  for (const size_t index : nodes) {
    Node node = whole.nodes[impl_->ids[index]];
    for (ValueId& input : node.inputs) {
      if (input != kNone) input = own.contains(input) ? own[input] : add_input(input);
    }
    for (ValueId& output : node.outputs) output = add(output);
    graph.nodes.push_back(std::move(node));
  }
  for (const std::string& name : outputs) {
    graph.outputs.push_back(own.at(impl_->named.at(name)));
    part.outputs.push_back({name, graph.type(graph.outputs.back()), {}, {}});
  }

  Impl::Backends backends = impl_->sides[static_cast<int>(side)];
  backends.options.carry.clear();
  backends.options.zero_copy = ZeroCopy::kPrefer;
  // A pin need not match a node of this part.
  for (const auto& pin : backends.options.pin) graph.folded_names.push_back(pin.first);
  return make_model(std::move(part), {std::move(backends.chosen), std::move(backends.options)}).run(inputs);
}

}  // namespace marquet
