// How the interpreter runs a segment: it finds the plan for the shapes and buffers at hand, and attaches
// them.

#include <algorithm>
#include <bit>
#include <optional>

#include "base/os/cpu_access.hpp"
#include "base/os/waiting.hpp"
#include "base/pool/scopes.hpp"
#include "graph/views.hpp"
#include "runtime/buffer_memory.hpp"
#include "runtime/device_tensor.hpp"
#include "runtime/interpreter.hpp"
#include "runtime/states.hpp"

namespace marquet {
namespace {

// Alignments above the most that matters are all alike, so that they share a plan.
int64_t useful_alignment(DType dtype, const Compiler& compiler) {
  return std::max(dtype_size(dtype), compiler.import_alignment);
}

// What the planner is told of a buffer. It owns nothing, so making a key of it allocates nothing.
struct BufferFacts {
  const Shape* strides = nullptr;
  int64_t alignment = 0;
  BufferMemory memory{};
  int32_t shares = kNone;
  bool is_state = false;
  int32_t follows = kNone;
  bool has_room = false;

  BufferClass to_class() const {
    return {.strides = strides ? *strides : Shape(),
            .alignment = alignment,
            .memory = memory,
            .shares = shares,
            .is_state = is_state,
            .follows = follows,
            .has_room = has_room};
  }
};

// Finds them for one segment's buffers.
struct Classifier {
  const Stage& stage;
  const Registers& registers;
  const Compiler& compiler;
  uint64_t refusing_kinds = 0;  // Of plain memory.

  BufferFacts of(const TensorView& view, Access access) const {
    return {.strides = &view.strides(),
            .alignment = alignment_of(view, useful_alignment(view.dtype(), compiler)),
            .memory = Storage::of(view) ? memory_of(view, access, compiler)
                                        : BufferMemory{.refused = refusing_kinds}};
  }

  int32_t input_port(Register id) const {
    if (id == kNone) return kNone;
    const auto input = std::ranges::find(stage.inputs, id);
    return input == stage.inputs.end() ? kNone : static_cast<int32_t>(input - stage.inputs.begin());
  }

  BufferFacts of_output(size_t port) const {
    const Registers::Cell& cell = registers.cells[stage.outputs[port]];
    const int32_t follows = compiler.kinds.size() > 1 ? input_port(cell.follows) : kNone;
    if (cell.target == nullptr && cell.lasting == nullptr) {
      return {.alignment = useful_alignment(stage.graph.type(stage.graph.outputs[port]).dtype, compiler),
              .memory = {.refused = refusing_kinds},
              .follows = follows};
    }
    BufferFacts buffer = of(cell.lasting ? cell.lasting->value() : *cell.target, Access::kWrite);
    if (cell.lasting) buffer.strides = &cell.lasting->strides();
    buffer.is_state = cell.lasting != nullptr;
    buffer.shares = input_port(cell.shares);
    buffer.follows = follows;
    const Residence* residence = cell.lasting ? cell.lasting->residence() : nullptr;
    buffer.has_room = residence != nullptr && residence->axis != kNone;
    return buffer;
  }
};

void append_list(const Shape& list, PlanKey& key) {
  key.push_back(std::ssize(list));
  for (const int64_t item : list) key.push_back(item);
}

void append_buffer(const BufferFacts& buffer, PlanKey& key) {
  const bool is_special = buffer.memory != BufferMemory() || buffer.follows != kNone;
  const int64_t sharing = 2 * int64_t{buffer.shares + 1} + buffer.is_state;
  key.push_back((sharing << 8 | std::countr_zero(static_cast<uint64_t>(buffer.alignment))) << 1 | is_special);
  if (is_special) {
    for (const int64_t number : buffer.memory.numbers()) key.push_back(number);
    key.insert(key.end(), {buffer.follows, buffer.has_room});
  }
  if (buffer.strides) return append_list(*buffer.strides, key);
  key.push_back(0);
}

void append_elements(const TensorView& view, PlanKey& key) {
  const size_t start = key.size();
  key.resize(start + (view.bytes() + sizeof(int64_t) - 1) / sizeof(int64_t));
  if (is_opaque(view)) return copy_tensor(view, {view.dtype(), key.data() + start, view.shape()});
  const CpuAccess reading(view.descriptor(), false);
  copy_strided(view.shape(), dtype_size(view.dtype()), view.address(), strides_of(view), key.data() + start,
               row_major_strides(view.shape()));
}

void make_key(const Classifier& buffers, int losses, PlanKey& key) {
  const Stage& stage = buffers.stage;
  const Registers& registers = buffers.registers;
  key.assign(1, losses);
  for (size_t i = 0; i < stage.inputs.size(); ++i) {
    const TensorView& view = *registers.cells[stage.inputs[i]].view;
    const Value& value = stage.graph.values[stage.graph.inputs[i]];
    if (view.dtype() != value.type.dtype || dtype_size(view.dtype()) == 0) {
      fail(Fault::kInvalidInput, "tensor {} should hold {}, but holds {}", Quoted{value.name},
           value.type.dtype, view.dtype());
    }
    append_list(view.shape(), key);
    append_buffer(buffers.of(view, Access::kRead), key);
    if (stage.decides_shapes[i]) append_elements(view, key);
  }
  for (size_t i = 0; i < stage.outputs.size(); ++i) append_buffer(buffers.of_output(i), key);
}

PlanRequest make_request(const Classifier& buffers) {
  const Stage& stage = buffers.stage;
  const Registers& registers = buffers.registers;
  PlanRequest request;
  request.inputs.reserve(stage.inputs.size());
  for (size_t i = 0; i < stage.inputs.size(); ++i) {
    const TensorView& view = *registers.cells[stage.inputs[i]].view;
    request.inputs.push_back({view.shape(), buffers.of(view, Access::kRead).to_class(),
                              stage.decides_shapes[i] ? Tensor::copy_of(view) : Tensor()});
  }
  request.outputs.reserve(stage.outputs.size());
  for (size_t i = 0; i < stage.outputs.size(); ++i) {
    BufferClass& buffer = request.outputs.emplace_back(buffers.of_output(i).to_class());
    const TensorView* target = registers.cells[stage.outputs[i]].target;
    if (target != nullptr && !buffer.strides.empty()) buffer.shape = target->shape();
  }
  return request;
}

// For an action of the host's on a buffer that the CPU can't address. Returns only if a copy may stand in.
void allow_staging(const TensorView& buffer, const std::string& name, const Plan& plan, const Action& use,
                   const Options& options) {
  if (const DeviceStorage* device = DeviceStorage::of(buffer)) {
    if (options.zero_copy == ZeroCopy::kPrefer) return;
    fail(Fault::kInvalidInput,
         "zero_copy is required, but the buffer for {} must be copied: it lies in memory kind {} of another "
         "model, which this one can't share",
         Quoted{name}, Quoted{device->kind().traits.id});
  }
  const auto [is_link, index] = plan.schedule->events[use.event];
  if (is_link)
    throw Unmappable(buffer, formatted("it must be copied: {}", plan.schedule->links[index].reason));
  const ActionLabel label = label_of(plan, use);
  throw Unmappable(buffer, formatted("{} {} uses it in host memory", label.op, Quoted{label.name}));
}

}  // namespace

void check_buffer(const TensorView& buffer, DType dtype, const Shape& shape, std::string_view name) {
  if (buffer.dtype() == dtype && buffer.shape() == shape) return;
  fail(Fault::kInvalidInput, "the buffer for output {} is {} {}, but the result is {} {}", Quoted{name},
       buffer.dtype(), buffer.shape(), dtype, shape);
}

BufferClass ideal_buffer(DType dtype, const Compiler& compiler) {
  return {.strides = {}, .alignment = useful_alignment(dtype, compiler)};
}

void Interpreter::run_segment(const Runnable& runnable, const Stage& stage, Registers& registers,
                              Registers::StageState& state, const RunControl& control) {
  // A segment writes no input before its plugins are done, so it can start again without a backend that it
  // has just lost, or with a copy of a buffer that one has refused.
  refusing_kinds_ = 0;
  for (;;) {
    const int losses = engine_.losses();
    try {
      try_segment(runnable, stage, registers, state, control, losses);
      return;
    } catch (const ImportRefused& refused) {
      if (refused.of_plain_memory != kNone) refusing_kinds_ |= BufferMemory::bit_of(refused.of_plain_memory);
    } catch (const Error&) {
      if (engine_.losses() == losses) throw;
    }
  }
}

// False if the host needs a buffer that it can't address, so that the run takes a copy in its place. An
// output's is copied back when the run ends.
bool Interpreter::reach_opaque_buffers(const Stage& stage, const Plan& plan, Registers& registers) const {
  bool holds = true;
  for (const OpenSlot& open : plan.buffer_slots) {
    const bool is_input = open.home == Piece::Home::kInput;
    const Register id = (is_input ? stage.inputs : stage.outputs)[open.index];
    Registers::Cell& cell = registers.cells[id];
    const TensorView* buffer = is_input ? cell.view : cell.target;
    const Action* use = buffer && is_opaque(*buffer) ? host_use_of(plan, open) : nullptr;
    if (use == nullptr) continue;
    allow_staging(*buffer, registers.program->registers[id].name, plan, *use, engine_.compiler().options);
    holds = false;
    if (is_input) {
      cell.hold(Tensor::copy_of(*buffer), false);
    } else {
      cell.target = nullptr;
    }
    // Neither shares the other's memory from here on.
    for (Registers::Cell& other : registers.cells) {
      if (&other == &cell || other.shares == id) other.shares = kNone;
    }
  }
  return holds;
}

// False if a buffer had to change, which calls for another plan.
bool Interpreter::attach_outputs(const Stage& stage, const Plan& plan, Registers& registers) {
  const Compiler& compiler = engine_.compiler();
  const auto name_of = [&](size_t port) -> const std::string& {
    return stage.graph.values[stage.graph.outputs[port]].name;
  };
  for (const StateMove& move : plan.schedule->state_moves)
    move_state(move, stage.outputs[move.port], registers, compiler);
  if (!plan.schedule->state_moves.empty()) return false;
  for (const int32_t port : plan.conflicts) {
    Registers::Cell& cell = registers.cells[stage.outputs[port]];
    const Register input = std::exchange(cell.shares, kNone);
    if (cell.lasting) {
      cell.lasting->forgo_in_place();
      if (!cell.lasting->residence()) cell.lasting = nullptr;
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
      if (cell.shares == kNone && result.type.shape != cell.lasting->value().shape()) {
        charge(registers, cell, result.type.bytes());
        check_held_bytes(registers, compiler);
      }
      cell.view = cell.lasting->extended(result.type.shape);
      if (const Residence* residence = cell.lasting->residence(); residence && !residence->appends())
        cell.shares = kNone;
      holds &= cell.view != nullptr;
    } else if (cell.target) {
      check_buffer(*cell.target, result.type.dtype, result.type.shape, name_of(i));
      cell.view = cell.target;
    } else {
      charge(registers, cell, result.type.bytes());
      check_held_bytes(registers, compiler);
      cell.hold(
          results_.take(result.type.dtype, result.type.shape, result.type.bytes(), compiler.import_alignment),
          true);
    }
    outputs_[i] = cell.view;
  }
  return holds;
}

void Interpreter::try_segment(const Runnable& runnable, const Stage& stage, Registers& registers,
                              Registers::StageState& state, const RunControl& control, int losses) {
  const Classifier buffers{stage, registers, engine_.compiler(), refusing_kinds_};
  do {
    make_key(buffers, losses, key_);
    if (state.bound.plan && key_ == state.key) continue;
    SegmentPlans& plans = *runnable.segments.at(&stage);
    std::shared_ptr<const Plan> plan = plans.cache.find(key_);
    if (!plan) plan = engine_.plan_to_run(plans, stage, key_, make_request(buffers));
    state.key.swap(key_);
    state.bound.plan = std::move(plan);
    state.bound.labels.clear();
    state.bound.generation = kNone;
    state.sharing = {};
    key_.reserve(state.key.size());
  } while (!reach_opaque_buffers(stage, *state.bound.plan, registers) ||
           !attach_outputs(stage, *state.bound.plan, registers));
  inputs_.clear();
  for (const Register input : stage.inputs) inputs_.push_back(registers.cells[input].view);
  execute(state, control);
}

void Interpreter::execute(Registers::StageState& state, const RunControl& control) {
  if (engine_.threads() == 1) return executor_.execute(state.bound, inputs_, outputs_, control);
  std::optional<WithoutHelpers> alone;
  if (state.sharing.runs_alone()) alone.emplace();
  const auto now = [&] { return state.sharing.needs_time() ? nanoseconds() : 0; };
  const int64_t start = now();
  executor_.execute(state.bound, inputs_, outputs_, control);
  state.sharing.note_run(now() - start);
}

void Interpreter::prepare(Engine& engine) {
  const Runnable& runnable = *engine.main();
  if (runnable.program->stages.empty() || runnable.program->stages[0].dynamic) return;
  const Stage& stage = runnable.program->stages[0];
  const Compiler& compiler = engine.compiler();
  // Planning sees only the alignment of an input that decides no shapes, so one address serves for all.
  const int64_t alignment = std::max<int64_t>(compiler.import_alignment, alignof(std::max_align_t));
  const std::shared_ptr<void> anywhere = allocate_at_boundary(alignment, alignment);
  Registers registers(*runnable.program);
  for (size_t i = 0; i < stage.inputs.size(); ++i) {
    const TensorType& type = stage.graph.type(stage.graph.inputs[i]);
    if (!type.is_static() || stage.decides_shapes[i]) return;
    registers.cells[stage.inputs[i]].hold({TensorView(type.dtype, anywhere.get(), type.shape), nullptr},
                                          false);
  }
  const int losses = engine.losses();
  PlanKey key;
  try {
    const Classifier buffers{stage, registers, compiler};
    make_key(buffers, losses, key);
    engine.plan_to_run(*runnable.segments.at(&stage), stage, key, make_request(buffers));
  } catch (const InvalidInput&) {  // NOLINT(bugprone-empty-catch): a run may bring buffers that suit better.
  } catch (const Error&) {
    if (engine.losses() == losses) throw;
  }
}

}  // namespace marquet
