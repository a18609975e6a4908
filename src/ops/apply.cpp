#include "ops/apply.hpp"

#include <algorithm>

#include "graph/convert.hpp"
#include "graph/derived_constants.hpp"
#include "graph/strings.hpp"
#include "ops/attributes.hpp"
#include "ops/folding.hpp"
#include "ops/geometry/windows.hpp"
#include "ops/sizes.hpp"
#include "ops/strings/forms.hpp"

namespace marquet {
namespace {

void check_count(int64_t count, Arity arity, const char* what) {
  require(count >= arity.least, "it has {}{}, but needs at least {}", count, what, arity.least);
  require(count <= arity.most, "it has {}{}, but takes at most {}", count, what, arity.most);
}

bool is_per_tensor(const TensorType& type) { return type.quantization->scales.size() == 1; }

// Per-axis quantisation survives a reshape that leaves its axis whole.
QuantizationPtr reshaped_quantization(const TensorType& from, const TensorType& to) {
  if (!from.is_static() || !to.is_static() || from.quantization->block_size != 0) return nullptr;
  const int64_t old_axis = from.quantization->axis;
  const int64_t before = element_count(std::span(from.shape).first(old_axis));
  for (int axis = 0; axis < to.rank(); ++axis) {
    if (to.shape[axis] == from.shape[old_axis] && element_count(std::span(to.shape).first(axis)) == before) {
      auto moved = std::make_shared<Quantization>(*from.quantization);
      moved->axis = axis;
      return moved;
    }
  }
  return nullptr;
}

// Whether the kernel, or the widening around it, writes a result in the quantisation that its maker declares.
// Any other would write floats into room for integers.
bool can_quantize_result(const Node& node) {
  const OpDef& def = *node.def;
  if (def.context != nullptr) return true;
  return def.evaluate != nullptr &&
         (def.is(kComputesInFloat) || def.is(kMovesData) || node.op == Op::kRequantize ||
          node.op == Op::kReinterpret || node.op == Op::kGeneralLSTM);
}

void inherit_quantization(const Graph& graph, const Node& node, size_t index, TensorType& output) {
  const OpDef& def = *node.def;
  if (!def.is(kMovesData) || output.quantization || (index > 0 && !def.is(kWindows))) return;
  const TensorType& input = graph.type(node.inputs[0]);
  if (!input.quantization) return;
  if (is_per_tensor(input)) {
    output.quantization = input.quantization;
  } else if (def.is(kReshapes)) {
    output.quantization = reshaped_quantization(input, output);
  } else if (def.evaluate == nullptr) {
    unsupported("an input that is quantised along an axis is not supported");
  }
  if (output.quantization) output.dtype = input.dtype;
}

void settle_quantization(const Graph& graph, const Node& node, size_t index, TensorType& output) {
  const TensorType& declared = graph.type(node.outputs[index]);
  inherit_quantization(graph, node, index, output);
  if (!declared.quantization) return;
  require(node.op == Op::kReinterpret || output.real_dtype() == DType::kFloat32,
          "a result of type {} can't be quantised", output.dtype);
  if (!can_quantize_result(node) && !same_quantization(output, declared)) {
    unsupported("its result can't be given a quantisation of its own");
  }
  output.dtype = declared.dtype;
  output.quantization = declared.quantization;
}

void check_size(const TensorType& type, const Limits& limits) {
  if (type.rank() > std::min<int64_t>(limits.rank, kMaxRank)) {
    fail(Fault::kLimit, "a result has {} axes, past the rank limit of {}", type.rank(),
         std::min<int64_t>(limits.rank, kMaxRank));
  }
  for (const int64_t size : type.shape) require(size >= kUnknown, "a result would have shape {}", type.shape);
  if (nominal_bytes(type.dtype, type.shape) > limits.memory_bytes) {
    fail(Fault::kLimit, "a result of shape {} would pass the memory_bytes limit of {}", type.shape,
         limits.memory_bytes);
  }
}

// Whether an operator that only moves elements must convert them here, because its output's stored integers
// mean something else than its input's.
bool changes_quantization(const Graph& graph, const Node& node) {
  // Gather converts just the rows that it takes.
  if (!node.def->is(kMovesData) || (node.op == Op::kGather && !graph.type(node.outputs[0]).quantization))
    return false;
  const TensorType& input = graph.type(node.inputs[0]);
  const TensorType& output = graph.type(node.outputs[0]);
  const auto differs = [&](ValueId part) { return !same_quantization(graph.type(part), output); };
  if (node.op == Op::kConcat) return std::any_of(node.inputs.begin(), node.inputs.end(), differs);
  if (!input.quantization || !output.quantization) return input.quantization != output.quantization;
  return input.dtype != output.dtype || input.quantization->scales != output.quantization->scales ||
         input.quantization->zero_points != output.quantization->zero_points;
}

void fold_dynamic(Graph& graph, const Node& node, const Limits& limits) {
  DynamicEvaluation call(graph, node, std::min(limits.memory_bytes, limits.folded_bytes));
  for (const ValueId input : node.inputs) {
    call.inputs.push_back(input == kNone ? Tensor() : graph.constant(input)->tensor());
  }
  const std::shared_ptr<const void> prepared = prepare_dynamic(graph, node);
  call.prepared = prepared.get();
  try {
    form_of(graph, node).evaluate_dynamic(call);
  } catch (const Error& error) {
    blame(node, error);
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    Value& value = graph.values[node.outputs[i]];
    value.type = TensorType(call.outputs[i].dtype(), call.outputs[i].shape(), value.type.quantization);
    value.constant = std::make_shared<Constant>(std::move(call.outputs[i]));
  }
}

// The node's result, if that is its input's bytes or can take their place. Otherwise null.
ConstantPtr derive(const Graph& graph, const Node& node) {
  if (node.input(0) == kNone || changes_quantization(graph, node)) return nullptr;
  const ConstantPtr& source = graph.values[node.inputs[0]].constant;
  const TensorType& result = graph.type(node.outputs[0]);
  if (node.def->is(kReshapes)) return reshaped(source, result.shape);
  if (widens_constant(graph, node)) return widened(source);
  if (node.op == Op::kTranspose && result.count() > 1)
    return transposed(source, permutation_of(node, result.rank()));
  return nullptr;
}

}  // namespace

void blame(const Node& node, const Error& error) {
  fail(fault_of(error), "{}: {}", node.label(), error.what());
}

void check_signature(Node& node) try {
  while (!node.inputs.empty() && node.inputs.back() == kNone) node.inputs.pop_back();
  check_count(std::ssize(node.inputs), node.def->inputs, " inputs");
  check_count(std::ssize(node.outputs), node.def->outputs, " outputs");
  for (int i = 0; i < node.def->inputs.least; ++i) require(node.inputs[i] != kNone, "input {} is missing", i);
  // An operator from a plugin checks its own attributes.
  if (node.op != Op::kCustom) check_attributes(node);
} catch (const Error& error) {
  blame(node, error);
}

void infer_types(Graph& graph, const Node& node, const Limits& limits) try {
  const DType first = node.input(0) == kNone ? DType::kUndefined : graph.type(node.inputs[0]).real_dtype();
  std::vector<TensorType> outputs(node.outputs.size(), TensorType(first));
  const Inference rule{graph, node, outputs};
  const OpDef& form = form_of(graph, node);
  for (size_t i = 0; i < node.inputs.size() && form.evaluate_dynamic == nullptr; ++i) {
    if (rule.has(i) && !rule.type(i).is_tensor()) {
      invalid("{} must be a tensor, not {}", rule.mention(i), describe(rule.type(i)));
    }
  }
  form.infer(rule);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].dtype == DType::kString && &form == node.def && !form.is(kTakesStrings))
      unsupported("the operator can't give strings");
    settle_quantization(graph, node, i, outputs[i]);
    check_size(outputs[i], limits);
    check_quantization(outputs[i]);
  }
  for (size_t i = 0; i < outputs.size(); ++i) graph.values[node.outputs[i]].type = std::move(outputs[i]);
} catch (const Error& error) {
  blame(node, error);
}

ReferenceCall::ReferenceCall(const Graph& graph, const Node& node) : node_(node) {
  types_.reserve(node.inputs.size() + node.outputs.size());
  for (const ValueId input : node.inputs) types_.push_back(input == kNone ? TensorType() : graph.type(input));
  for (const ValueId output : node.outputs) {
    types_.push_back(graph.type(output));
    has_work_ |= types_.back().count() != 0;
  }
  const bool widen_quantized = node.def->is(kWidensQuantized) || changes_quantization(graph, node);
  for (size_t i = 0; i < types_.size(); ++i) {
    if (types_[i].quantization ? widen_quantized
                               : node.def->is(kWidensSmallFloats) && is_small_float(types_[i].dtype)) {
      widened_.resize(types_.size());
      widened_[i] = TensorType(DType::kFloat32, types_[i].shape);
    }
  }
}

void ReferenceCall::run_on(std::span<const TensorRef> operands, Scratch& scratch) const try {
  if (!has_work_) return;
  const size_t inputs = node_.inputs.size();
  if (widened_.empty()) {
    node_.def->evaluate({node_, operands.first(inputs), operands.subspan(inputs), scratch});
    return;
  }
  const std::span<TensorRef> wide = scratch.take<TensorRef>(std::ssize(operands));
  for (size_t i = 0; i < operands.size(); ++i) {
    wide[i] = operands[i];
    if (!widened_[i].ranked) continue;
    wide[i] = {&widened_[i], scratch.take<float>(widened_[i].count()).data()};
    if (i < inputs) to_real(operands[i], wide[i].as<float>());
  }
  node_.def->evaluate({node_, wide.first(inputs), wide.subspan(inputs), scratch});
  for (size_t i = inputs; i < operands.size(); ++i) {
    if (widened_[i].ranked) from_real(wide[i].as<float>(), operands[i]);
  }
} catch (const Error& error) {
  blame(node_, error);
}

bool is_dynamic(const Graph& graph, const Node& node) {
  const OpDef& form = form_of(graph, node);
  if (form.evaluate_dynamic == nullptr) return false;
  const auto is_special = [&](ValueId value) { return value != kNone && !graph.type(value).is_tensor(); };
  return form.evaluate == nullptr || std::any_of(node.inputs.begin(), node.inputs.end(), is_special) ||
         std::any_of(node.outputs.begin(), node.outputs.end(), is_special);
}

std::shared_ptr<const void> prepare_dynamic(const Graph& graph, const Node& node) try {
  const OpDef& form = form_of(graph, node);
  return form.prepare != nullptr ? form.prepare(graph, node) : nullptr;
} catch (const Error& error) {
  blame(node, error);
}

bool can_fold(const Graph& graph, const Node& node) {
  const OpDef& def = *node.def;
  if (def.is(kReadsShapeOnly)) return has_fixed_shape(graph.type(node.inputs[0]));
  if (def.is(kRandom) || !node.bodies.empty() || (!def.evaluate && !def.evaluate_dynamic)) return false;
  for (const ValueId input : node.inputs) {
    if (input != kNone && graph.constant(input) == nullptr) return false;
  }
  const bool dynamic = is_dynamic(graph, node);
  return std::all_of(node.outputs.begin(), node.outputs.end(), [&](ValueId output) {
    return dynamic ? graph.type(output).is_array() : graph.type(output).is_static();
  });
}

bool widens_constant(const Graph& graph, const Node& node) {
  return node.op == Op::kCast && graph.constant(node.inputs[0]) != nullptr &&
         widens_in_place(*graph.constant(node.inputs[0])) &&
         graph.type(node.outputs[0]).dtype == DType::kFloat32;
}

bool is_too_slow_to_fold(const Graph& graph, const Node& node, const Limits& limits) {
  constexpr double kFlopsPerByte = 4;
  return flops_of(graph, node) > kFlopsPerByte * static_cast<double>(limits.folded_bytes);
}

void fold(Graph& graph, const Node& node, const Limits& limits) {
  if (is_dynamic(graph, node) && !node.def->is(kReadsShapeOnly)) {
    fold_dynamic(graph, node, limits);
    return;
  }
  if (ConstantPtr derived = derive(graph, node)) {
    graph.values[node.outputs[0]].constant = std::move(derived);
    return;
  }
  if (std::vector<Tensor> results = FoldingScope::results_of(graph, node); !results.empty()) {
    for (size_t i = 0; i < results.size(); ++i)
      graph.values[node.outputs[i]].constant = std::make_shared<Constant>(std::move(results[i]));
    return;
  }
  std::vector<Tensor> operands(node.inputs.size());
  for (size_t i = 0; i < node.inputs.size() && !node.def->is(kReadsShapeOnly); ++i) {
    if (const Constant* constant = graph.constant(node.inputs[i])) operands[i] = constant->decode();
  }
  for (const ValueId output : node.outputs) {
    operands.emplace_back(graph.type(output).dtype, graph.type(output).shape);
  }
  Scratch scratch(limits.memory_bytes);
  ReferenceCall(graph, node).run(scratch, [&](size_t i) { return operands[i].address(); });
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    graph.values[node.outputs[i]].constant =
        std::make_shared<Constant>(std::move(operands[node.inputs.size() + i]));
  }
  for (const ValueId input : node.inputs) {
    if (const Constant* constant = graph.constant(input)) constant->drop_pages();
  }
}

double flops_of(const Graph& graph, const Node& node) {
  const auto is_open = [&](ValueId value) { return value != kNone && !graph.type(value).is_static(); };
  if (node.def->is(kMovesData) || node.def->is(kReshapes) || node.def->is(kReadsShapeOnly) ||
      std::any_of(node.inputs.begin(), node.inputs.end(), is_open) ||
      std::any_of(node.outputs.begin(), node.outputs.end(), is_open) || node.outputs.empty()) {
    return 0;
  }
  return node.def->flops ? node.def->flops(graph, node)
                         : static_cast<double>(graph.type(node.outputs[0]).count());
}

}  // namespace marquet
