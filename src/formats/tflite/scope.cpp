#include "formats/tflite/scope.hpp"

#include "base/interruption.hpp"
#include "formats/tflite/call.hpp"
#include "graph/convert.hpp"

namespace marquet::tflite {

Scope::Scope(Import& shared, TargetGraph& target, int64_t index, int64_t calls)
    : import(shared),
      frame(target),
      subgraph(shared.file.subgraph(index)),
      depth(calls),
      bindings_(subgraph.tensors.size()) {
  const Limits& limits = import.options.limits;
  if (depth > limits.nesting) {
    fail(Fault::kLimit, "subgraphs call each other more than {} deep", limits.nesting);
  }
  if (depth > 0) import.expanded += std::max(std::ssize(subgraph.operators), std::ssize(bindings_) / 4) + 1;
  if (import.expanded > limits.function_nodes) {
    fail(Fault::kLimit, "called subgraphs expand to more than {} nodes", limits.function_nodes);
  }
}

std::vector<Binding> Scope::run(const std::vector<Binding>& arguments) {
  require(arguments.size() == subgraph.inputs.size(), "subgraph {} takes {} inputs, but is given {}",
          subgraph.index, subgraph.inputs.size(), arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    Binding& bound = bindings_[subgraph.inputs[i]] = arguments[i];
    if (bound.value != kNone && depth > 0)
      bound.value = frame.relabel(bound.value, tensor(subgraph.inputs[i]).type);
  }
  const std::string caller = frame.builder.source();
  for (const FileOperator& op : subgraph.operators) {
    if (import.survey != nullptr && depth == 0) {
      survey(op);
    } else {
      translate(op);
    }
  }
  frame.builder.set_source(caller);
  std::vector<Binding> results;
  for (const int64_t output : subgraph.outputs) results.push_back(read(output));
  return results;
}

void Scope::survey(const FileOperator& op) {
  import.refusals.clear();
  translate(op);
  import.survey->push_back({operator_name(op), import.refusals.empty() ? "" : import.refusals.begin()->first,
                            frame.builder.graph().nodes.size()});
}

void Scope::translate(const FileOperator& op) {
  const Operator* const known = find_operator(op);
  check_interruption();
  const std::string kind = operator_name(op);
  const std::string name = op.outputs.empty() ? kind : subgraph.tensors[op.outputs[0]].name;
  try {
    frame.builder.set_source(name);
    if (known != nullptr) check_version(op, *known);
    Call call(*this, op, known);
    // In a surveyed part, a missing table means that the options are unknown, not that they are the defaults.
    if (import.survey != nullptr && known != nullptr && known->options != 0 && !call.options)
      unsupported("its options can't be carried over");
    (known != nullptr ? known->translate : translate_foreign)(call);
    call.require_outputs(call.outputs_set());
    return;
  } catch (const Unsupported& error) {
    import.refusals[formatted("{}: {}", kind, error.what())].insert(name);
  } catch (const InvalidModel& error) {
    // After a refusal the types are guesses, and so are the faults that follow from them.
    if (import.refusals.empty()) {
      if (import.survey == nullptr) invalid("{} {}: {}", kind, Quoted{name}, error.what());
      import.refusals[formatted("{}: {}", kind, error.what())].insert(name);
    }
  }
  // Stand-ins let the search for refusals go on.
  for (const int64_t output : op.outputs) {
    const FileTensor& declared = subgraph.tensors[output];
    const bool usable = declared.refusal.empty();
    bindings_[output] = {frame.builder.value(usable ? declared.type : TensorType(DType::kFloat32))};
  }
}

const FileTensor& Scope::tensor(int64_t index) const {
  const FileTensor& found = subgraph.tensors[index];
  if (!found.refusal.empty()) unsupported("a tensor that {} is not supported", found.refusal);
  return found;
}

Binding Scope::read(int64_t index) {
  Binding& bound = bindings_[index];
  if (bound.value != kNone || !bound.variable.empty()) return bound;
  const FileTensor& declared = tensor(index);
  if (declared.variable) return {variable(variable_name(subgraph, index), declared)};
  ConstantPtr constant = import.file.constant(declared);
  require(constant != nullptr, "tensor {} is read before anything writes it", Quoted{declared.name});
  bound.value = frame.builder.named(frame.builder.constant(std::move(constant), declared.type.quantization),
                                    declared.name);
  return bound;
}

void Scope::write(int64_t index, Binding binding) {
  // A variable tensor that is among the subgraph's inputs is the caller's to keep.
  if (subgraph.tensors[index].variable && binding.value != kNone && bindings_[index].value == kNone) {
    const std::string name = variable_name(subgraph, index);
    variable(name, tensor(index));
    frame.variables[name] = binding.value;
  } else {
    bindings_[index] = std::move(binding);
  }
}

ValueId Scope::variable(const std::string& name, const FileTensor& like) {
  if (!frame.variables.contains(name)) {
    Tensor zeros = import.file.allocate(like.type.dtype, like.shape);
    if (like.type.quantization) {
      const int64_t size = dtype_size(zeros.dtype());
      int64_t zero = like.type.quantization->zero_points[0];
      for (int64_t i = 0; zero != 0 && i < zeros.count(); ++i) {
        convert(DType::kInt64, &zero, zeros.dtype(), static_cast<std::byte*>(zeros.address()) + i * size, 1);
      }
    }
    add_state(name, std::move(zeros), like.type.quantization);
  }
  return frame.variables[name];
}

void Scope::add_state(const std::string& name, Tensor initial, QuantizationPtr quantization) {
  if (frame.role != TargetGraph::kModel)
    unsupported("variable {} has no value before this subgraph", Quoted{name});
  if (initial.dtype() == DType::kString) unsupported("variable {} holds strings", Quoted{name});
  const ValueId before = frame.builder.value({initial.dtype(), initial.shape(), std::move(quantization)});
  frame.builder.graph().states.push_back({before, before, std::move(initial)});
  frame.state_names.push_back(name);
  frame.variables[name] = before;
}

ValueId TargetGraph::relabel(ValueId value, const TensorType& type) {
  const TensorType present = builder.type(value);
  require(present.dtype == type.dtype, "a tensor of {} stands where the file declares {}", present.dtype,
          type.dtype);
  if (same_quantization(present, type)) return value;
  if (const ConstantPtr constant = builder.graph().values[value].constant) {
    check_quantization({type.dtype, constant->shape(), type.quantization});
    return builder.constant(constant, type.quantization);
  }
  return builder.op_as(type, Op::kReinterpret, {value});
}

std::string variable_name(const Subgraph& subgraph, int64_t tensor) {
  return formatted("tensor {} of subgraph {}", tensor, subgraph.index);
}

}  // namespace marquet::tflite
