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

// What the planner is told of a buffer. It owns nothing, so making a key of it allocates nothing.
struct Buffer {
  const Shape* strides = nullptr;
  int64_t alignment = 0;
  bool has_descriptor = false;
  int32_t shares = kNone;
  bool is_state = false;

  BufferClass to_class() const {
    return {.strides = strides ? *strides : Shape(),
            .alignment = alignment,
            .has_descriptor = has_descriptor,
            .shares = shares,
            .is_state = is_state};
  }
};

Buffer buffer_of(const TensorView& view, const Compiler& compiler) {
  return {&view.strides(), alignment_of(view, compiler), view.descriptor() >= 0};
}

Buffer output_buffer(const Stage& stage, size_t port, const Registers& registers, const Compiler& compiler) {
  const Registers::Cell& cell = registers.cells[stage.outputs[port]];
  if (cell.target == nullptr && cell.lasting == nullptr)
    return {.alignment = useful_alignment(stage.graph.type(stage.graph.outputs[port]).dtype, compiler)};
  Buffer buffer = buffer_of(cell.lasting ? cell.lasting->value() : *cell.target, compiler);
  if (cell.lasting) buffer.strides = &cell.lasting->strides();
  buffer.is_state = cell.lasting != nullptr;
  if (cell.shares == kNone) return buffer;
  const auto input = std::ranges::find(stage.inputs, cell.shares);
  if (input != stage.inputs.end()) buffer.shares = static_cast<int32_t>(input - stage.inputs.begin());
  return buffer;
}

void append_list(const Shape& list, PlanKey& key) {
  key.push_back(std::ssize(list));
  for (const int64_t item : list) key.push_back(item);
}

void append_buffer(const Buffer& buffer, PlanKey& key) {
  key.push_back(buffer.has_descriptor ? -buffer.alignment : buffer.alignment);
  key.push_back(2 * buffer.shares + buffer.is_state);
  if (buffer.strides) return append_list(*buffer.strides, key);
  key.push_back(0);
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

void charge(Registers& registers, Registers::Cell& cell, int64_t bytes) {
  registers.held_bytes = checked_add(registers.held_bytes, bytes - std::exchange(cell.charged, bytes));
}

void check_held_bytes(const Registers& registers, const Compiler& compiler) {
  if (registers.held_bytes <= compiler.options.limits.memory_bytes) return;
  fail(Fault::kLimit, "the run's results need {} bytes at once, past the memory_bytes limit of {}",
       registers.held_bytes, compiler.options.limits.memory_bytes);
}

// The cell's value for a dynamic node. A caller's tensor needs no owner, since it outlasts the run.
Tensor shared_value(Registers::Cell& cell) {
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
  fail(Fault::kInvalidInput, "the buffer for output {} is {} {}, but the result is {} {}", Quoted{name},
       buffer.dtype(), buffer.shape(), dtype, shape);
}

void set_apart(Registers::Cell& input, std::string_view name, std::string_view output,
               const Options& options) {
  if (options.zero_copy == ZeroCopy::kRequire) {
    fail(Fault::kInvalidInput,
         "zero_copy is required, but the buffer for {} must be copied: it overlaps that for {}", Quoted{name},
         Quoted{output});
  }
  input.hold(Tensor::copy_of(*input.view), false);
}

BufferClass ideal_buffer(DType dtype, const Compiler& compiler) {
  return {{}, useful_alignment(dtype, compiler), false};
}

void Registers::Cell::hold(Tensor tensor, bool unshared) {
  held = std::move(tensor);
  view = &held;
  fresh = unshared;
}

Registers::Registers(const Program& run)
    : program(&run), cells(run.registers.size()), stages(run.stages.size()) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (const ConstantPtr& constant = run.registers[i].constant) cells[i].hold(constant->tensor(), false);
  }
  for (size_t i = 0; i < stages.size(); ++i) {
    for (const auto& body : run.stages[i].bodies) stages[i].bodies.emplace_back(*body);
  }
}

void Registers::clear() {
  held_bytes = 0;
  for (size_t i = 0; i < cells.size(); ++i) {
    Cell& cell = cells[i];
    cell.target = nullptr;
    cell.lasting = nullptr;
    cell.shares = kNone;
    cell.charged = 0;
    if (program->registers[i].constant) continue;
    if (cell.view == &cell.held) cell.held = {};
    cell.view = nullptr;
  }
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

  std::vector<Tensor> run_body(size_t body, std::span<const Tensor> arguments) override {
    check_interruption();
    Registers& registers = state_.bodies.at(body);
    const Program& program = *registers.program;
    require(arguments.size() == program.inputs.size(), "a body takes {} inputs, not {}",
            program.inputs.size(), arguments.size());
    registers.clear();
    registers.held_bytes = held_bytes_;
    for (size_t i = 0; i < arguments.size(); ++i)
      registers.cells[program.inputs[i]].hold(arguments[i], false);
    interpreter_.run(runnable_, registers, control_);
    std::vector<Tensor> results;
    results.reserve(program.outputs.size());
    for (const Register output : program.outputs) results.push_back(shared_value(registers.cells[output]));
    registers.clear();
    return results;
  }

 private:
  Interpreter& interpreter_;
  const Runnable& runnable_;
  Registers::StageState& state_;
  int64_t held_bytes_;
  const RunControl& control_;
};

void Interpreter::run(const Runnable& runnable, Registers& registers, const RunControl& control) {
  for (size_t index = 0; index < registers.stages.size(); ++index) {
    const Stage& stage = registers.program->stages[index];
    if (stage.dynamic) {
      run_dynamic(runnable, stage, registers, registers.stages[index], control);
    } else {
      run_segment(runnable, stage, registers, registers.stages[index], control);
    }
    for (const Register finished : stage.last_read) {
      Registers::Cell& cell = registers.cells[finished];
      if (cell.view == &cell.held) cell.held = {};
      charge(registers, cell, 0);
    }
    // A dynamic node's results may share memory with the inputs that have just been let go.
    check_held_bytes(registers, engine_.compiler());
  }
}

void Interpreter::run_segment(const Runnable& runnable, const Stage& stage, Registers& registers,
                              Registers::StageState& state, const RunControl& control) {
  // A segment writes no input before its plugins are done, so it can start again without a backend that it
  // has just lost.
  for (;;) {
    const int losses = engine_.losses();
    try {
      try_segment(runnable, stage, registers, state, control, losses);
      return;
    } catch (const Error&) {
      if (engine_.losses() == losses) throw;
    }
  }
}

void Interpreter::make_key(const Stage& stage, Registers& registers, int losses) {
  const Compiler& compiler = engine_.compiler();
  key_.assign(1, losses);
  inputs_.clear();
  for (size_t i = 0; i < stage.inputs.size(); ++i) {
    const TensorView& view = *inputs_.emplace_back(registers.cells[stage.inputs[i]].view);
    const Value& value = stage.graph.values[stage.graph.inputs[i]];
    if (view.dtype() != value.type.dtype || dtype_size(view.dtype()) == 0) {
      fail(Fault::kInvalidInput, "tensor {} should hold {}, but holds {}", Quoted{value.name},
           value.type.dtype, view.dtype());
    }
    append_list(view.shape(), key_);
    append_buffer(buffer_of(view, compiler), key_);
    if (stage.decides_shapes[i]) append_elements(view, key_);
  }
  for (size_t i = 0; i < stage.outputs.size(); ++i)
    append_buffer(output_buffer(stage, i, registers, compiler), key_);
}

PlanRequest Interpreter::make_request(const Stage& stage, const Registers& registers) const {
  const Compiler& compiler = engine_.compiler();
  PlanRequest request;
  request.inputs.reserve(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const TensorView& view = *inputs_[i];
    request.inputs.push_back({view.shape(), buffer_of(view, compiler).to_class(),
                              stage.decides_shapes[i] ? Tensor::copy_of(view) : Tensor()});
  }
  request.outputs.reserve(stage.outputs.size());
  for (size_t i = 0; i < stage.outputs.size(); ++i) {
    BufferClass& buffer =
        request.outputs.emplace_back(output_buffer(stage, i, registers, compiler).to_class());
    const TensorView* target = registers.cells[stage.outputs[i]].target;
    if (target != nullptr && !buffer.strides.empty()) buffer.shape = target->shape();
  }
  return request;
}

// False if a buffer had to change, which calls for another plan.
bool Interpreter::attach_outputs(const Stage& stage, const Plan& plan, Registers& registers) {
  const Compiler& compiler = engine_.compiler();
  const auto name_of = [&](size_t port) -> const std::string& {
    return stage.graph.values[stage.graph.outputs[port]].name;
  };
  for (const int32_t port : plan.conflicts) {
    Registers::Cell& cell = registers.cells[stage.outputs[port]];
    const Register input = std::exchange(cell.shares, kNone);
    if (cell.lasting) {
      std::exchange(cell.lasting, nullptr)->forgo_in_place();
    } else {
      set_apart(registers.cells[input], registers.program->registers[input].name, name_of(port),
                compiler.options);
    }
  }
  bool holds = plan.conflicts.empty();
  outputs_.assign(stage.outputs.size(), nullptr);
  for (size_t i = 0; i < stage.outputs.size() && plan.conflicts.empty(); ++i) {
    Registers::Cell& cell = registers.cells[stage.outputs[i]];
    const Plan::Result& result = plan.outputs[i];
    if (result.constant) {
      cell.hold(result.constant->tensor(), false);
    } else if (cell.lasting) {
      cell.view = cell.lasting->extended(result.type.shape);
      holds &= cell.view != nullptr;
    } else if (cell.target) {
      check_buffer(*cell.target, result.type.dtype, result.type.shape, name_of(i));
      cell.view = cell.target;
    } else {
      charge(registers, cell, result.type.bytes());
      check_held_bytes(registers, compiler);
      cell.hold(allocate_result(result.type, compiler), true);
    }
    outputs_[i] = cell.view;
  }
  return holds;
}

void Interpreter::try_segment(const Runnable& runnable, const Stage& stage, Registers& registers,
                              Registers::StageState& state, const RunControl& control, int losses) {
  do {
    make_key(stage, registers, losses);
    if (state.bound.plan && key_ == state.key) continue;
    SegmentPlans& plans = *runnable.segments.at(&stage);
    std::shared_ptr<const Plan> plan = plans.cache.find(key_);
    if (!plan) plan = engine_.plan_to_run(plans, stage, key_, make_request(stage, registers));
    state.key.swap(key_);
    state.bound.plan = std::move(plan);
    state.bound.labels.clear();
    state.bound.generation = kNone;
    key_.reserve(state.key.size());
  } while (!attach_outputs(stage, *state.bound.plan, registers));
  executor_.execute(state.bound, inputs_, outputs_, control);
}

void Interpreter::run_dynamic(const Runnable& runnable, const Stage& stage, Registers& registers,
                              Registers::StageState& state, const RunControl& control) {
  const Graph& graph = stage.graph;
  const Node& node = graph.nodes[0];
  check_interruption();
  const double start = control.profile ? control.elapsed() : 0;
  DynamicCall call(*this, runnable, stage, state, registers.held_bytes, control);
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
    Registers::Cell& cell = registers.cells[stage.outputs[i]];
    cell.hold(std::move(call.outputs[graph.outputs[i] - node.outputs[0]]), false);
    charge(registers, cell, bytes_with_items(cell.held));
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
    append_buffer({.alignment = useful_alignment(type.dtype, engine.compiler())}, key);
    request.inputs.push_back({type.shape, ideal_buffer(type.dtype, engine.compiler())});
  }
  for (const ValueId output : stage.graph.outputs) {
    append_buffer({.alignment = useful_alignment(stage.graph.type(output).dtype, engine.compiler())}, key);
    request.outputs.push_back(ideal_buffer(stage.graph.type(output).dtype, engine.compiler()));
  }
  try {
    engine.plan_to_run(*runnable.segments.at(&stage), stage, key, request);
  } catch (const InvalidInput&) {  // NOLINT(bugprone-empty-catch): a run may bring buffers that suit better.
  } catch (const Error&) {
    if (engine.losses() == key[0]) throw;
  }
}

}  // namespace marquet
