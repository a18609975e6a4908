#include "runtime/interpreter.hpp"

#include <algorithm>

#include "base/interruption.hpp"
#include "base/os/cpu_access.hpp"
#include "base/pool/scopes.hpp"
#include "graph/storage.hpp"
#include "graph/strings.hpp"
#include "graph/views.hpp"
#include "ops/apply.hpp"
#include "ops/strings/forms.hpp"

namespace marquet {
namespace {

// The cell's value for a dynamic node. A caller's tensor needs no owner, since it outlasts the run.
Tensor shared_value(Registers::Cell& cell) {
  cell.fresh = false;
  if (cell.view == &cell.held) return cell.held;
  return is_plain(*cell.view) ? Tensor(*cell.view, nullptr) : Tensor::copy_of(*cell.view);
}

void let_go(Registers::Cell& cell) {
  if (cell.view == &cell.held) cell.held = {};
}

// A kernel relies on its rule, which has not seen the sizes that were open until now. Bodies check their own.
void check_open_shapes(const DynamicEvaluation& call) {
  const Node& node = call.node;
  const auto is_open = [&](ValueId input) {
    return input != kNone && call.graph.type(input).is_array() && !has_fixed_shape(call.graph.type(input));
  };
  if (!node.bodies.empty() || std::none_of(node.inputs.begin(), node.inputs.end(), is_open)) return;
  Graph actual;
  actual.values = call.graph.values;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!is_open(node.inputs[i])) continue;
    TensorType& type = actual.values[node.inputs[i]].type;
    type = TensorType(type.dtype, call.inputs[i].shape(), type.quantization);
  }
  std::vector<TensorType> outputs(node.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i].dtype = actual.type(node.outputs[i]).real_dtype();
  node.def->infer({actual, node, outputs});
}

}  // namespace

bool is_plain(const TensorView& view) {
  if (view.dtype() == DType::kSequence)
    return std::all_of(view.items().begin(), view.items().end(), is_plain);
  if (view.dtype() == DType::kMap) return is_plain(view.keys()) && is_plain(view.values());
  return !view.has_value() || (!is_opaque(view) && view.strides().empty() &&
                               reinterpret_cast<uintptr_t>(view.address()) % dtype_size(view.dtype()) == 0);
}

class Interpreter::DynamicCall final : public DynamicEvaluation {
 public:
  DynamicCall(Interpreter& interpreter, const Runnable& runnable, const Stage& stage,
              Registers::StageState& state, int64_t held_bytes, const RunControl& control)
      : DynamicEvaluation(stage.graph, stage.graph.nodes[0],
                          interpreter.engine_.compiler().options.limits.memory_bytes),
        interpreter_(interpreter),
        runnable_(runnable),
        state_(state),
        held_bytes_(held_bytes),
        control_(control) {}

  std::vector<Tensor> run_body(size_t body, std::span<Tensor> arguments) override {
    check_interruption();
    Registers& registers = state_.bodies.at(body);
    const Program& program = *registers.program;
    require(arguments.size() == program.inputs.size(), "a body takes {} inputs, not {}",
            program.inputs.size(), arguments.size());
    registers.clear();
    registers.held_bytes = held_bytes_;
    for (size_t i = 0; i < arguments.size(); ++i)
      registers.cells[program.inputs[i]].hold(std::move(arguments[i]), false);
    interpreter_.run_stages(runnable_, registers, control_);
    std::vector<Tensor> results;
    results.reserve(program.outputs.size());
    for (const Register output : program.outputs) results.push_back(shared_value(registers.cells[output]));
    registers.clear();
    return results;
  }

 private:
  Tensor new_result(DType dtype, Shape shape) const override {
    const int64_t bytes = checked_bytes(dtype, shape);
    if (dtype == DType::kString) return {dtype, std::move(shape)};
    return interpreter_.results_.take(dtype, std::move(shape), bytes,
                                      interpreter_.engine_.compiler().import_alignment);
  }

  Interpreter& interpreter_;
  const Runnable& runnable_;
  Registers::StageState& state_;
  int64_t held_bytes_;
  const RunControl& control_;
};

void Interpreter::run(const Runnable& runnable, Registers& registers, const RunControl& control) {
  const KeptTeam team;
  run_stages(runnable, registers, control);
  results_.end_run(engine_.compiler().options.limits.memory_bytes);
}

void Interpreter::run_stages(const Runnable& runnable, Registers& registers, const RunControl& control) {
  for (size_t index = 0; index < registers.stages.size(); ++index) {
    const Stage& stage = registers.program->stages[index];
    if (stage.dynamic) {
      run_dynamic(runnable, stage, registers, registers.stages[index], control);
    } else {
      run_segment(runnable, stage, registers, registers.stages[index], control);
    }
    for (const Register finished : stage.last_read) {
      Registers::Cell& cell = registers.cells[finished];
      let_go(cell);
      charge(registers, cell, 0);
    }
    // A dynamic node's results may share memory with the inputs that have just been let go.
    check_held_bytes(registers, engine_.compiler());
  }
}

void Interpreter::run_dynamic(const Runnable& runnable, const Stage& stage, Registers& registers,
                              Registers::StageState& state, const RunControl& control) {
  const Graph& graph = stage.graph;
  const Node& node = graph.nodes[0];
  check_interruption();
  const double start = control.profile ? control.elapsed() : 0;
  DynamicCall call(*this, runnable, stage, state, registers.held_bytes, control);
  call.prepared = stage.prepared.get();
  call.threads = Threads(engine_.compiler().options.threads);
  call.inputs.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) {
    if (input == kNone || graph.constant(input)) {
      call.inputs.push_back(input == kNone ? Tensor() : graph.constant(input)->tensor());
      continue;
    }
    const size_t place =
        std::lower_bound(graph.inputs.begin(), graph.inputs.end(), input) - graph.inputs.begin();
    call.inputs.push_back(shared_value(registers.cells[stage.inputs[place]]));
    const TensorType& type = graph.type(input);
    const DType held = call.inputs.back().dtype();
    if (held != type.dtype && !(type.optional && held == DType::kUndefined)) {
      fail(Fault::kInvalidInput, "{}: an input should hold {}, but holds {}", node.label(), type.dtype, held);
    }
  }
  // A kernel that is left with the only hold on a sequence edits it in place.
  for (const Register finished : stage.last_read) let_go(registers.cells[finished]);
  try {
    std::vector<CpuAccess> reading;
    for (const Tensor& input : call.inputs) {
      if (input.descriptor() >= 0) reading.emplace_back(input.descriptor(), false);
    }
    const OpDef& form = form_of(graph, node);
    if (&form == node.def) check_open_shapes(call);
    form.evaluate_dynamic(call);
  } catch (const InvalidModel& error) {
    blame(node, InvalidInput(error.what()));
  } catch (const Error& error) {
    blame(node, error);
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    Registers::Cell& cell = registers.cells[stage.outputs[i]];
    Tensor& result = call.outputs[graph.outputs[i] - node.outputs[0]];
    const bool unshared = result.writable() && result.owner().use_count() == 1;
    cell.hold(std::move(result), unshared);
    charge(registers, cell, total_bytes(cell.held));
  }
  if (control.profile && node.bodies.empty()) {
    control.profile->push_back({node.name, std::string(node.op_name()),
                                engine_.compiler().backends[stage.assignments[0].backend].name, "reference",
                                start, control.elapsed() - start, 0});
  }
}

}  // namespace marquet
