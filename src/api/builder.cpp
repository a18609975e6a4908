#include <algorithm>

#include "api/model.hpp"
#include "ops/graph_builder.hpp"

namespace marquet {
namespace {

QuantizationPtr shared(Quantization quantization) {
  if (quantization.scales.empty() && quantization.zero_points.empty()) return nullptr;
  if (quantization.zero_points.empty()) quantization.zero_points.resize(quantization.scales.size());
  return std::make_shared<const Quantization>(std::move(quantization));
}

void check_symbol(const Graph& graph, Symbol symbol) {
  require(symbol.id >= 0 && symbol.id < std::ssize(graph.values), "the tensor is not of this builder");
}

std::string output_name(const std::string& node, int output) {
  return output == 0 ? node : formatted("{}:{}", node, output);
}

}  // namespace

Builder::Builder() : impl_(std::make_unique<Impl>()) { impl_->model.format = "built"; }
Builder::Builder(Builder&&) noexcept = default;
Builder& Builder::operator=(Builder&&) noexcept = default;
Builder::~Builder() = default;

Symbol Builder::input(const std::string& name, DType dtype, const Shape& shape,
                      const Quantization& quantization) {
  require(!name.empty() && !impl_->named.contains(name), "an input needs a name of its own, not {}",
          Quoted{name});
  require(dtype_size(dtype) > 0, "input {} can't have type {}", Quoted{name}, dtype);
  const TensorType type(dtype, shape, shared(quantization));
  const ValueId value = GraphBuilder(impl_->model.graph, impl_->limits).input(type, name);
  impl_->model.inputs.push_back({name, type, {}, {}});
  impl_->named.emplace(name, value);
  return {value};
}

Symbol Builder::constant(const TensorView& tensor, const Quantization& quantization) {
  require(dtype_size(tensor.dtype()) > 0, "a constant can't have type {}", tensor.dtype());
  return {GraphBuilder(impl_->model.graph, impl_->limits)
              .constant(Tensor::copy_of(tensor), shared(quantization))};
}

Symbol Builder::op(const std::string& op, const std::vector<Symbol>& inputs, const Attributes& attributes,
                   const NodeOptions& options) {
  return op_with_outputs(1, op, inputs, attributes, options)[0];
}

std::vector<Symbol> Builder::op_with_outputs(int outputs, const std::string& op,
                                             const std::vector<Symbol>& inputs, const Attributes& attributes,
                                             const NodeOptions& options) {
  Graph& graph = impl_->model.graph;
  Node node;
  node.name = options.name.empty() ? formatted("{}#{}", op, graph.values.size()) : options.name;
  const OpDef* def = find_op(op);
  if (def == nullptr) unsupported("{} {}: there is no such operator", op, Quoted{node.name});
  node.become(*def);
  node.attributes = attributes;
  for (const Symbol input : inputs) node.inputs.push_back(input.id);
  require(outputs > 0, "{}: a node needs an output", node.label());
  for (int i = 0; i < outputs; ++i) {
    require(!impl_->named.contains(output_name(node.name, i)), "{}: the name is taken", node.label());
  }
  std::vector<TensorType> like(outputs);
  like[0] = TensorType(options.dtype);
  like[0].quantization = shared(options.quantization);
  require((options.dtype == DType::kUndefined) == (like[0].quantization == nullptr),
          "{}: a quantised output needs both a dtype and a quantisation", node.label());

  const std::string name = node.name;
  std::vector<Symbol> symbols;
  for (const ValueId value : GraphBuilder(graph, impl_->limits).add(std::move(node), like)) {
    graph.values[value].name = output_name(name, static_cast<int>(symbols.size()));
    impl_->named.emplace(graph.values[value].name, value);
    impl_->has_default_name.resize(graph.values.size());
    impl_->has_default_name[value] = options.name.empty();
    symbols.push_back({value});
  }
  return symbols;
}

std::vector<Symbol> Builder::split(Symbol input, const std::vector<Window>& windows,
                                   const std::string& name) {
  check_symbol(impl_->model.graph, input);
  Ints origins;
  Ints sizes;
  for (const Window& window : windows) {
    require(window.origin.size() == windows[0].size.size() && window.size.size() == window.origin.size(),
            "Split {}: each window needs an origin and a size on every axis", Quoted{name});
    origins.insert(origins.end(), window.origin.begin(), window.origin.end());
    sizes.insert(sizes.end(), window.size.begin(), window.size.end());
  }
  return op_with_outputs(static_cast<int>(windows.size()), "Split", {input},
                         {{"origins", origins}, {"sizes", sizes}}, {.name = name});
}

void Builder::output(const std::string& name, Symbol tensor, const std::optional<Shape>& shape) {
  ImportedModel& model = impl_->model;
  check_symbol(model.graph, tensor);
  Value& value = model.graph.values[tensor.id];
  const auto owner = impl_->named.find(name);
  const bool is_output = std::any_of(model.outputs.begin(), model.outputs.end(),
                                     [&](const Port& port) { return port.name == name; });
  require(!name.empty() && !is_output && (owner == impl_->named.end() || owner->second == tensor.id),
          "an output needs a name of its own, not {}", Quoted{name});
  if (shape && !shapes_agree(value.type, TensorType(value.type.dtype, *shape))) {
    invalid("output {} is declared with shape {}, but its tensor has {}", Quoted{name}, *shape,
            value.type.shape);
  }
  model.outputs.push_back({name, value.type, {}, {}});
  model.graph.outputs.push_back(tensor.id);
  impl_->named.emplace(name, tensor.id);
  if (tensor.id >= std::ssize(impl_->has_default_name) || !impl_->has_default_name[tensor.id]) return;
  // As in a file, an unnamed node takes its first output's name.
  impl_->has_default_name[tensor.id] = false;
  const auto node = std::partition_point(model.graph.nodes.begin(), model.graph.nodes.end(),
                                         [&](const Node& made) { return made.outputs[0] < tensor.id; });
  if (node != model.graph.nodes.end() && node->outputs[0] == tensor.id) node->name = name;
  value.name = name;
}

TensorInfo Builder::info(Symbol tensor) const {
  check_symbol(impl_->model.graph, tensor);
  const Value& value = impl_->model.graph.values[tensor.id];
  return info_of(value.name, value.type);
}

Subgraph Builder::graph() const { return whole_graph(std::make_shared<const Graph>(impl_->model.graph)); }

}  // namespace marquet
