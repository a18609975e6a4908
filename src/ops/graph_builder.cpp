#include "ops/graph_builder.hpp"

#include <algorithm>

#include "graph/convert.hpp"
#include "ops/apply.hpp"
#include "ops/sizes.hpp"

namespace marquet {
namespace {

bool is_worth_folding_now(const Graph& graph, const Node& node, const Limits& limits) {
  constexpr int64_t kSmall = 1024;
  // The rewrite to quantised operators has to see the integers behind these.
  if (node.op == Op::kDequantizeLinear || node.op == Op::kRequantize || !can_fold(graph, node)) return false;
  const auto is_small = [&](ValueId output) {
    return graph.type(output).is_static() && graph.type(output).count() <= kSmall;
  };
  return std::all_of(node.outputs.begin(), node.outputs.end(), is_small) &&
         !is_too_slow_to_fold(graph, node, limits);
}

// A fault in folding may lie in a branch that never runs, so it is left for the run to report.
bool try_to_fold(Graph& graph, const Node& node, const Limits& limits) {
  try {
    fold(graph, node, limits);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

ValueId GraphBuilder::value(TensorType type, std::string name) {
  try {
    if (type.rank() > std::min<int64_t>(limits_.rank, kMaxRank)) {
      fail(Fault::kLimit, "it has {} axes, past the rank limit of {}", type.rank(),
           std::min<int64_t>(limits_.rank, kMaxRank));
    }
    for (const int64_t size : type.shape) require(size >= kUnknown, "its shape has the size {}", size);
    if (nominal_bytes(type.dtype, type.shape) > limits_.memory_bytes) {
      fail(Fault::kLimit, "shape {} would pass the memory_bytes limit of {}", type.shape,
           limits_.memory_bytes);
    }
    check_quantization(type);
  } catch (const Error& error) {
    if (name.empty()) throw;
    fail(fault_of(error), "tensor {}: {}", Quoted{name}, error.what());
  }
  graph_.values.push_back({std::move(name), std::move(type), nullptr});
  return static_cast<ValueId>(graph_.values.size() - 1);
}

ValueId GraphBuilder::input(TensorType type, std::string name) {
  return graph_.inputs.emplace_back(value(std::move(type), std::move(name)));
}

ValueId GraphBuilder::constant(ConstantPtr constant, QuantizationPtr quantization) {
  const ValueId id = value(TensorType(constant->dtype(), constant->shape(), std::move(quantization)));
  graph_.values[id].constant = std::move(constant);
  return id;
}

ValueId GraphBuilder::constant(Tensor tensor, QuantizationPtr quantization) {
  return constant(std::make_shared<Constant>(std::move(tensor)), std::move(quantization));
}

ValueId GraphBuilder::scalar(DType dtype, double value) {
  require(dtype_size(dtype) > 0 && dtype != DType::kString, "a number can't have type {}", dtype);
  Tensor tensor(dtype, {});
  convert(DType::kFloat64, &value, dtype, tensor.address(), 1);
  return constant(std::move(tensor));
}

ValueId GraphBuilder::integers(const Ints& values) {
  return constant(Tensor::copy_of(TensorView(values, {std::ssize(values)})));
}

ValueId GraphBuilder::op(Op op, std::vector<ValueId> inputs, Attributes attributes) {
  return op_as({}, op, std::move(inputs), std::move(attributes));
}

ValueId GraphBuilder::op_as(const TensorType& like, Op op, std::vector<ValueId> inputs,
                            Attributes attributes) {
  Node node;
  node.become(op);
  node.inputs = std::move(inputs);
  node.attributes = std::move(attributes);
  return add(std::move(node), {like})[0];
}

std::vector<ValueId> GraphBuilder::op_with_outputs(size_t outputs, Op op, std::vector<ValueId> inputs,
                                                   Attributes attributes) {
  Node node;
  node.become(op);
  node.inputs = std::move(inputs);
  node.attributes = std::move(attributes);
  return add(std::move(node), std::vector<TensorType>(outputs));
}

std::vector<ValueId> GraphBuilder::add(Node node, const std::vector<TensorType>& like) {
  if (node.name.empty()) node.name = source_;
  if (std::ssize(graph_.nodes) >= limits_.nodes) {
    fail(Fault::kLimit, "{}: the graph would pass the nodes limit of {}", node.label(), limits_.nodes);
  }
  const auto first_output = static_cast<ValueId>(graph_.values.size());
  for (const ValueId input : node.inputs) {
    if (input < kNone || input >= first_output) invalid("{}: an input is not of this graph", node.label());
  }
  try {
    for (const TensorType& declared : like) {
      node.outputs.push_back(static_cast<ValueId>(graph_.values.size()));
      TensorType& type = graph_.values.emplace_back().type;
      type.dtype = declared.dtype;
      type.quantization = declared.quantization;
    }
    check_signature(node);
    infer_types(graph_, node, limits_);
  } catch (...) {
    graph_.values.resize(first_output);
    throw;
  }
  std::vector<ValueId> outputs = node.outputs;
  if (is_worth_folding_now(graph_, node, limits_) && try_to_fold(graph_, node, limits_)) {
    graph_.folded_names.push_back(std::move(node.name));
  } else {
    graph_.nodes.push_back(std::move(node));
  }
  return outputs;
}

ValueId GraphBuilder::named(ValueId value, const std::string& name) {
  if (graph_.values[value].name == name) return value;
  if (!graph_.values[value].name.empty()) value = op(Op::kIdentity, {value});
  graph_.values[value].name = name;
  return value;
}

}  // namespace marquet
