#include "runtime/interpreter.hpp"

#include <algorithm>

#include "base/interruption.hpp"
#include "base/os/cpu_access.hpp"
#include "ops/apply.hpp"

namespace marquet {
namespace {

// Alignments above the most that matters are all alike, so that they share a plan.
int64_t useful_alignment(DType dtype, const Compiler& compiler) {
  return std::max(dtype_size(dtype), compiler.import_alignment);
}

int64_t alignment_of(const TensorView& view, const Compiler& compiler) {
  const uintptr_t bits =
      reinterpret_cast<uintptr_t>(view.address()) | useful_alignment(view.dtype(), compiler);
  return static_cast<int64_t>(bits & ~(bits - 1));
}

BufferClass class_of(const TensorView* view, DType dtype, const Compiler& compiler) {
  if (view == nullptr) return ideal_buffer(dtype, compiler);
  return {view->strides(), alignment_of(*view, compiler), view->descriptor() >= 0};
}

void append_list(const Shape& list, PlanKey& key) {
  key.push_back(std::ssize(list));
  for (const int64_t item : list) key.push_back(item);
}

void append_buffer(const TensorView* view, DType dtype, const Compiler& compiler, PlanKey& key) {
  key.push_back(view ? alignment_of(*view, compiler) * (view->descriptor() >= 0 ? -1 : 1)
                     : useful_alignment(dtype, compiler));
  append_list(view ? view->strides() : Shape(), key);
}

void append_elements(const TensorView& view, PlanKey& key) {
  const size_t start = key.size();
  key.resize(start + (view.bytes() + sizeof(int64_t) - 1) / sizeof(int64_t));
  const CpuAccess reading(view.descriptor(), false);
  const Dims dense = row_major_strides(view.shape());
  copy_strided(view.shape(), dtype_size(view.dtype()), view.address(),
               view.strides().empty() ? dense : Dims(view.strides()), key.data() + start, dense);
}

Tensor allocate_result(const TensorType& type, const Compiler& compiler) {
  if (compiler.import_alignment <= 64) return {type.dtype, type.shape};
  std::shared_ptr<void> memory = allocate_at_boundary(type.bytes(), compiler.import_alignment);
  return {TensorView(type.dtype, memory.get(), type.shape), memory};
}

int64_t bytes_with_items(const Tensor& tensor) {
  if (tensor.dtype() != DType::kSequence) return tensor.bytes();
  int64_t bytes = 0;
  for (const Tensor& item : tensor.items()) bytes = checked_add(bytes, item.bytes());
  return bytes;
}

void charge(Activation& activation, Activation::Cell& cell, int64_t bytes) {
  activation.held_bytes = checked_add(activation.held_bytes, bytes - std::exchange(cell.charged, bytes));
}

void check_held_bytes(const Activation& activation, const Compiler& compiler) {
  if (activation.held_bytes <= compiler.options.limits.memory_bytes) return;
  fail(Fault::kLimit, "the run's results need ", activation.held_bytes,
       " bytes at once, past the memory_bytes limit of ", compiler.options.limits.memory_bytes);
}

// The cell's value for a dynamic node. A caller's tensor needs no owner, since it outlasts the run.
Tensor shared_value(Activation::Cell& cell) {
  cell.fresh = false;
  if (cell.view == &cell.held) return cell.held;
  return is_plain(*cell.view) ? Tensor(*cell.view, nullptr) : Tensor::copy_of(*cell.view);
}

// A kernel relies on its rule, which has not seen the sizes that were open until now. Bodies check their own.
void check_open_shapes(const DynamicEvaluation& call) {
  const Node& node = call.node;
  const auto is_open = [&](ValueId input) {
    return input != kNone && call.graph.type(input).is_tensor() && !call.graph.type(input).is_static();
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
  return !view.has_value() || (view.strides().empty() &&
                               reinterpret_cast<uintptr_t>(view.address()) % dtype_size(view.dtype()) == 0);
}

void check_buffer(const TensorView& buffer, DType dtype, const Shape& shape, std::string_view name) {
  if (buffer.dtype() == dtype && buffer.shape() == shape) return;
  fail(Fault::kInvalidInput, "the buffer for output ", Quoted{name}, " is ", buffer.dtype(), " ",
       buffer.shape(), ", but the result is ", dtype, " ", shape);
}

BufferClass ideal_buffer(DType dtype, const Compiler& compiler) {
  return {{}, useful_alignment(dtype, compiler), false};
}

void Activation::Cell::hold(Tensor tensor, bool unshared) {
  held = std::move(tensor);
  view = &held;
  fresh = unshared;
}

Activation::Activation(const Program& run)
    : program(&run), cells(run.registers.size()), stages(run.stages.size()) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (const ConstantPtr& constant = run.registers[i].constant) cells[i].hold(constant->tensor(), false);
  }
  for (size_t i = 0; i < stages.size(); ++i) {
    for (const auto& body : run.stages[i].bodies) stages[i].bodies.emplace_back(*body);
  }
}

void Activation::clear() {
  held_bytes = 0;
  for (size_t i = 0; i < cells.size(); ++i) {
    Cell& cell = cells[i];
    cell.target = nullptr;
    cell.charged = 0;
    if (program->registers[i].constant) continue;
    if (cell.view == &cell.held) cell.held = {};
    cell.view = nullptr;
  }
}

class Interpreter::DynamicCall final : public DynamicEvaluation {
 public:
  DynamicCall(Interpreter& interpreter, const Runnable& runnable, const Stage& stage,
              Activation::StageState& state, int64_t held_bytes, const RunControl& control)
      : DynamicEvaluation(stage.graph, stage.graph.nodes[0],
                          interpreter.engine_.compiler().options.limits.memory_bytes),
        interpreter_(interpreter),
        runnable_(runnable),
        state_(state),
        held_bytes_(held_bytes),
        control_(control) {}

  std::vector<Tensor> run_body(size_t body, std::span<const Tensor> arguments) override {
    check_interruption();
    Activation& activation = state_.bodies.at(body);
    const Program& program = *activation.program;
    require(arguments.size() == program.inputs.size(), "a body takes ", program.inputs.size(),
            " inputs, not ", arguments.size());
    activation.clear();
    activation.held_bytes = held_bytes_;
    for (size_t i = 0; i < arguments.size(); ++i)
      activation.cells[program.inputs[i]].hold(arguments[i], false);
    interpreter_.run(runnable_, activation, control_);
    std::vector<Tensor> results;
    results.reserve(program.outputs.size());
    for (const Register output : program.outputs) results.push_back(shared_value(activation.cells[output]));
    activation.clear();
    return results;
  }

 private:
  Interpreter& interpreter_;
  const Runnable& runnable_;
  Activation::StageState& state_;
  int64_t held_bytes_;
  const RunControl& control_;
};

void Interpreter::run(const Runnable& runnable, Activation& activation, const RunControl& control) {
  for (size_t index = 0; index < activation.stages.size(); ++index) {
    const Stage& stage = activation.program->stages[index];
    if (stage.dynamic) {
      run_dynamic(runnable, stage, activation, activation.stages[index], control);
    } else {
      run_segment(runnable, stage, activation, activation.stages[index], control);
    }
    for (const Register finished : stage.last_read) {
      Activation::Cell& cell = activation.cells[finished];
      if (cell.view == &cell.held) cell.held = {};
      charge(activation, cell, 0);
    }
    // A dynamic node's results may share memory with the inputs that have just been let go.
    check_held_bytes(activation, engine_.compiler());
  }
}

void Interpreter::run_segment(const Runnable& runnable, const Stage& stage, Activation& activation,
                              Activation::StageState& state, const RunControl& control) {
  // A segment never writes its inputs, so it can start again without a backend that it has just lost.
  for (;;) {
    const int losses = engine_.losses();
    try {
      try_segment(runnable, stage, activation, state, control, losses);
      return;
    } catch (const Error&) {
      if (engine_.losses() == losses) throw;
    }
  }
}

void Interpreter::try_segment(const Runnable& runnable, const Stage& stage, Activation& activation,
                              Activation::StageState& state, const RunControl& control, int losses) {
  const Compiler& compiler = engine_.compiler();
  const Graph& graph = stage.graph;
  key_.assign(1, losses);
  inputs_.clear();
  outputs_.clear();
  for (size_t i = 0; i < stage.inputs.size(); ++i) {
    const TensorView& view = *inputs_.emplace_back(activation.cells[stage.inputs[i]].view);
    const Value& value = graph.values[graph.inputs[i]];
    if (view.dtype() != value.type.dtype || dtype_size(view.dtype()) == 0) {
      fail(Fault::kInvalidInput, "tensor ", Quoted{value.name}, " should hold ", value.type.dtype,
           ", but holds ", view.dtype());
    }
    append_list(view.shape(), key_);
    append_buffer(&view, view.dtype(), compiler, key_);
    if (stage.decides_shapes[i]) append_elements(view, key_);
  }
  for (size_t i = 0; i < stage.outputs.size(); ++i) {
    outputs_.push_back(activation.cells[stage.outputs[i]].target);
    append_buffer(outputs_[i], graph.type(graph.outputs[i]).dtype, compiler, key_);
  }

  if (!state.bound.plan || key_ != state.key) {
    std::shared_ptr<const Plan> plan = runnable.plans.find(stage, key_);
    if (!plan) {
      PlanRequest request;
      for (size_t i = 0; i < inputs_.size(); ++i) {
        const TensorView& view = *inputs_[i];
        request.inputs.push_back({view.shape(), class_of(&view, view.dtype(), compiler),
                                  stage.decides_shapes[i] ? Tensor::copy_of(view) : Tensor()});
      }
      for (size_t i = 0; i < outputs_.size(); ++i) {
        request.outputs.push_back(class_of(outputs_[i], graph.type(graph.outputs[i]).dtype, compiler));
        if (outputs_[i] && !outputs_[i]->strides().empty()) request.outputs[i].shape = outputs_[i]->shape();
      }
      plan = engine_.plan(runnable, stage, key_, request);
    }
    state.key.swap(key_);
    state.bound.plan = std::move(plan);
    state.bound.generation = kNone;
    key_.reserve(state.key.size());
  }

  for (size_t i = 0; i < stage.outputs.size(); ++i) {
    Activation::Cell& cell = activation.cells[stage.outputs[i]];
    const Value& result = state.bound.plan->outputs[i];
    if (result.constant) {
      cell.hold(result.constant->tensor(), false);
    } else if (cell.target) {
      check_buffer(*cell.target, result.type.dtype, result.type.shape, result.name);
      cell.view = cell.target;
    } else {
      charge(activation, cell, result.type.bytes());
      check_held_bytes(activation, compiler);
      cell.hold(allocate_result(result.type, compiler), true);
    }
    outputs_[i] = cell.view;
  }
  executor_.execute(state.bound, inputs_, outputs_, control);
}

void Interpreter::run_dynamic(const Runnable& runnable, const Stage& stage, Activation& activation,
                              Activation::StageState& state, const RunControl& control) {
  const Graph& graph = stage.graph;
  const Node& node = graph.nodes[0];
  check_interruption();
  const double start = control.profile ? control.elapsed() : 0;
  DynamicCall call(*this, runnable, stage, state, activation.held_bytes, control);
  call.inputs.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) {
    if (input == kNone || graph.constant(input)) {
      call.inputs.push_back(input == kNone ? Tensor() : graph.constant(input)->tensor());
      continue;
    }
    const size_t place =
        std::lower_bound(graph.inputs.begin(), graph.inputs.end(), input) - graph.inputs.begin();
    call.inputs.push_back(shared_value(activation.cells[stage.inputs[place]]));
    const TensorType& type = graph.type(input);
    const DType held = call.inputs.back().dtype();
    if (held != type.dtype && !(type.optional && held == DType::kUndefined)) {
      fail(Fault::kInvalidInput, node.label(), ": an input should hold ", type.dtype, ", but holds ", held);
    }
  }
  try {
    std::vector<CpuAccess> reading;
    for (const Tensor& input : call.inputs) {
      if (input.descriptor() >= 0) reading.emplace_back(input.descriptor(), false);
    }
    check_open_shapes(call);
    node.def->evaluate_dynamic(call);
  } catch (const InvalidModel& error) {
    blame(node, InvalidInput(error.what()));
  } catch (const Error& error) {
    blame(node, error);
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    Activation::Cell& cell = activation.cells[stage.outputs[i]];
    cell.hold(std::move(call.outputs[graph.outputs[i] - node.outputs[0]]), false);
    charge(activation, cell, bytes_with_items(cell.held));
  }
  if (control.profile && node.bodies.empty()) {
    control.profile->push_back({node.name, std::string(node.op_name()),
                                engine_.compiler().backends[stage.assignments[0].backend].name, "reference",
                                start, control.elapsed() - start, 0});
  }
}

void Interpreter::prepare(Engine& engine) {
  const Runnable& runnable = *engine.main();
  if (runnable.program->stages.empty() || runnable.program->stages[0].dynamic) return;
  const Stage& stage = runnable.program->stages[0];
  PlanKey key{engine.losses()};
  PlanRequest request;
  for (size_t i = 0; i < stage.inputs.size(); ++i) {
    const TensorType& type = stage.graph.type(stage.graph.inputs[i]);
    if (!type.is_static() || stage.decides_shapes[i]) return;
    append_list(type.shape, key);
    append_buffer(nullptr, type.dtype, engine.compiler(), key);
    request.inputs.push_back({type.shape, ideal_buffer(type.dtype, engine.compiler())});
  }
  for (const ValueId output : stage.graph.outputs) {
    append_buffer(nullptr, stage.graph.type(output).dtype, engine.compiler(), key);
    request.outputs.push_back(ideal_buffer(stage.graph.type(output).dtype, engine.compiler()));
  }
  try {
    engine.plan(runnable, stage, key, request);
  } catch (const InvalidInput&) {  // NOLINT(bugprone-empty-catch): a run may bring buffers that suit better.
  } catch (const Error&) {
    if (engine.losses() == key[0]) throw;
  }
}

}  // namespace marquet
