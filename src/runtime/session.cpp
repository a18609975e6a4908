#include "runtime/session.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/interruption.hpp"
#include "graph/overlap.hpp"
#include "graph/storage.hpp"
#include "graph/views.hpp"

namespace marquet {
namespace {

// Callers mostly list their tensors in the model's order, so that place is tried first.
const Binding* find_binding(const Bindings& bindings, const std::string& name, size_t likely) {
  if (likely < bindings.size() && bindings[likely].name == name) return &bindings[likely];
  const auto found = std::find_if(bindings.begin(), bindings.end(),
                                  [&](const Binding& given) { return given.name == name; });
  return found == bindings.end() ? nullptr : &*found;
}

// For bindings of which some matched no name.
void refuse_stray(const Bindings& bindings, const std::vector<std::string>& names, const char* role) {
  for (const Binding& given : bindings) {
    if (std::find(names.begin(), names.end(), given.name) == names.end()) {
      fail(Fault::kInvalidInput, "there is no {} {}; the {}s are {}", role, Quoted{given.name}, role,
           quoted_list(names));
    }
    if (find_binding(bindings, given.name, bindings.size()) != &given) {
      fail(Fault::kInvalidInput, "{} {} is given twice", role, Quoted{given.name});
    }
  }
}

// Whether each element of `part` is the element of `whole` at the same index.
bool is_start_of(const TensorView& part, const TensorView& whole) {
  const Shape& shape = part.shape();
  if (!start_together(part, whole) || part.dtype() != whole.dtype() || shape.size() != whole.shape().size() ||
      part.descriptor() != whole.descriptor()) {
    return false;
  }
  const Dims own = strides_of(part);
  const Dims other = strides_of(whole);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > whole.shape()[axis] || (shape[axis] > 1 && own[axis] != other[axis])) return false;
  }
  return true;
}

bool overlaps_itself(const TensorView& view) {
  if (view.strides().empty()) return false;
  const Order order = order_of(view.shape(), view.strides());
  int64_t extent = 1;
  for (size_t place = view.shape().size(); place-- > 0;) {
    const int axis = order[place];
    if (view.shape()[axis] > 1 && view.strides()[axis] < extent) return true;
    extent += (view.shape()[axis] - 1) * view.strides()[axis];
  }
  return false;
}

void check_output_buffer(const Binding& given, const Bindings& all) {
  const char* fault = nullptr;
  if (!given.tensor.writable()) fault = "can't be written";
  if (given.tensor.dtype() == DType::kString) fault = "can't hold strings, which have no fixed size";
  if (overlaps_itself(given.tensor)) fault = "has elements that share memory";
  for (const Binding* other = all.data(); other != &given; ++other) {
    const bool dense = other->tensor.strides().empty() && given.tensor.strides().empty();
    if ((dense || start_together(other->tensor, given.tensor)) && may_overlap(other->tensor, given.tensor)) {
      fault = "overlaps another output's";
    }
  }
  if (fault) fail(Fault::kInvalidInput, "the buffer for output {} {}", Quoted{given.name}, fault);
}

// A timeout leaves a device at work, so that must not touch memory which the caller may then free. The run
// takes copies of such inputs, and makes such outputs in memory of its own.
void avoid_unowned_buffers(Registers& registers, const Compiler& compiler) {
  const auto is_device = [](const ChosenBackend& chosen) {
    return chosen.backend && chosen.backend->is_device();
  };
  if (compiler.options.zero_copy == ZeroCopy::kRequire || std::ranges::none_of(compiler.backends, is_device))
    return;
  for (const Register input : registers.program->inputs) {
    Registers::Cell& cell = registers.cells[input];
    if (cell.view != nullptr && cell.view->count() > 0 && !cell.view->owner())
      cell.hold(Tensor::copy_of(*cell.view), false);
  }
  for (const Register output : registers.program->outputs) {
    Registers::Cell& cell = registers.cells[output];
    if (cell.target != nullptr && !cell.target->owner()) cell.target = nullptr;
  }
}

}  // namespace

void check_input_shape(const Port& port, const TensorType& type, const Shape& shape) {
  if (!type.ranked || std::equal(shape.begin(), shape.end(), type.shape.begin(), type.shape.end(),
                                 [](int64_t given, int64_t wanted) {
                                   return given >= 0 && (wanted == kUnknown || given == wanted);
                                 })) {
    return;
  }
  fail(Fault::kInvalidInput, "input {} takes shape {}, not {}", Quoted{port.name}, type.shape, shape);
}

void check_input(const Port& port, const TensorType& type, const TensorView& given) {
  if (type.optional && !given.has_value()) return;
  if (given.dtype() != type.dtype) {
    fail(Fault::kInvalidInput, "input {} takes {}, not {}", Quoted{port.name}, type.dtype, given.dtype());
  }
  if (type.dtype == DType::kMap) {
    if (given.keys().dtype() == type.key_dtype && given.values().dtype() == type.item_dtype) return;
    fail(Fault::kInvalidInput, "input {} takes a {}, not from {} to {}", Quoted{port.name}, describe(type),
         given.keys().dtype(), given.values().dtype());
  } else if (type.dtype != DType::kSequence) {
    check_input_shape(port, type, given.shape());
  } else if (!given.items().empty() && type.item_dtype != DType::kUndefined &&
             given.items()[0].dtype() != type.item_dtype) {
    fail(Fault::kInvalidInput, "input {} takes a {}, not of {}", Quoted{port.name}, describe(type),
         given.items()[0].dtype());
  }
}

Session::Workspace::Workspace(Engine& engine) : interpreter(engine), main(*engine.main()->program) {}

Session::Session(Engine& engine, std::shared_ptr<Variables> variables)
    : engine_(engine), variables_(std::move(variables)) {
  const Turn turn(variables_->turns);
  begin(turn);
  select_states();
}

void Session::begin(const Turn& turn) {
  if (turn.nested())
    fail(Fault::kInvalidInput, "the model's state is in use by the run that this call interrupted");
  if (turn.follows_abandoned()) {
    ++variables_->abandoned_runs;
    variables_->selected = nullptr;
    states_.roll_back();
  }
  // A fork may have caught it in the middle of a run, so it can't even be freed.
  if (std::exchange(abandoned_runs_, variables_->abandoned_runs) != variables_->abandoned_runs)
    std::ignore = work_.release();
  if (!work_) work_ = std::make_unique<Workspace>(engine_);
}

void Session::select_states() {
  if (variables_->selected == &engine_) return;
  variables_->selected = nullptr;
  const Graph& graph = engine_.imported().graph;
  states_.select(engine_.state_keys(), [&](size_t i) {
    const State& state = graph.states[i];
    return starting_value(state.initial, graph.type(state.before), state.initial.shape(),
                          engine_.compiler().options.limits);
  });
  for (size_t i = 0; i < engine_.imported().variables.size(); ++i) {
    const TensorType& type = graph.type(graph.states[i].before);
    const Tensor& value = states_.value(i);
    if (value.dtype() == type.dtype && value.shape() == type.shape) continue;
    unsupported("variable {} is {} in this signature, but {} in another", Quoted{engine_.state_keys()[i]},
                describe(type), describe(TensorType(value.dtype(), value.shape())));
  }
  variables_->selected = &engine_;
}

void Session::reset() {
  const Turn turn(variables_->turns);
  begin(turn);
  variables_->selected = nullptr;
  states_.assign({});
  select_states();
}

Outputs Session::run(const Bindings& inputs, const RunOptions& options, const RunControl& control) {
  std::vector<Outputs::Entry> results;
  run(options.outputs.empty() ? engine_.main()->output_names : options.outputs, inputs, options.out, control,
      &results);
  return Outputs(std::move(results));
}

void Session::run_into(const Bindings& inputs, const Bindings& outputs) {
  run(engine_.main()->output_names, inputs, outputs, {}, nullptr);
}

std::pair<const Runnable&, Registers&> Session::program_for(const std::vector<std::string>& names,
                                                            const Bindings& inputs) {
  Workspace& work = *work_;
  if (engine_.suits(*engine_.main(), names, inputs)) return {*engine_.main(), work.main};
  if (!work.other || !engine_.suits(*work.other_runnable, names, inputs)) {
    for (const Binding& given : inputs) {
      if (const Port* port = engine_.overridable(given.name))
        check_input(*port, port->declared, given.tensor);
    }
    work.other.reset();
    work.other_runnable = nullptr;
    work.other_runnable = engine_.runnable_for(names, inputs);
    work.other.emplace(*work.other_runnable->program);
  }
  return {*work.other_runnable, *work.other};
}

void Session::bind_inputs(const ImportedModel& model, const Bindings& inputs, Registers& registers) const {
  const Port* missing = nullptr;
  size_t used = 0;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    const TensorType& type = model.graph.type(model.graph.inputs[i]);
    Registers::Cell& cell = registers.cells[registers.program->inputs[i]];
    const Binding* given = find_binding(inputs, port.name, i);
    if (given == nullptr) {
      if (!type.optional && missing == nullptr) missing = &port;
      cell.view = &cell.held;
      continue;
    }
    ++used;
    check_input(port, type, given->tensor);
    cell.view = &given->tensor;
  }
  if (used == inputs.size() && missing == nullptr) return;
  refuse_stray(inputs, names_of(model.inputs), "input");
  if (missing)
    fail(Fault::kInvalidInput, "input {} ({}) is missing", Quoted{missing->name},
         describe(missing->declared));
}

void Session::bind_outputs(const Runnable& runnable, const Bindings& out, Registers& registers) {
  work_->buffers.assign(runnable.output_names.size(), nullptr);
  if (out.empty()) return;
  for (const Binding& given : out) {
    const auto& names = runnable.output_names;
    const size_t first = std::find(names.begin(), names.end(), given.name) - names.begin();
    if (first == names.size() || work_->buffers[first] != nullptr) refuse_stray(out, names, "output");
    check_output_buffer(given, out);
    for (size_t i = first; i < names.size(); ++i) {
      if (names[i] == given.name) work_->buffers[i] = &given.tensor;
    }
    registers.cells[registers.program->outputs[first]].target = &given.tensor;
  }
}

void Session::share_buffers(const Runnable& runnable, Registers& registers) const {
  const Program& program = *registers.program;
  for (size_t i = 0; i < runnable.model->inputs.size(); ++i) {
    const Register input = program.inputs[i];
    Registers::Cell& cell = registers.cells[input];
    std::optional<size_t> overlapped;
    bool can_share = true;
    for (size_t output = 0; output < work_->buffers.size(); ++output) {
      const TensorView* buffer = work_->buffers[output];
      if (buffer == nullptr || !may_overlap(*cell.view, *buffer)) continue;
      const Registers::Cell& result = registers.cells[program.outputs[output]];
      can_share = !overlapped && result.target == buffer && result.shares == kNone &&
                  is_start_of(*cell.view, *buffer) && program.may_share(input, program.outputs[output]);
      overlapped = output;
    }
    if (!overlapped) continue;
    if (can_share) {
      registers.cells[program.outputs[*overlapped]].shares = input;
    } else {
      set_apart(cell, runnable.model->inputs[i].name, runnable.output_names[*overlapped],
                engine_.compiler().options);
    }
  }
}

void Session::start_state(const Bindings& inputs) {
  const Graph& graph = engine_.imported().graph;
  const std::vector<Shape> shapes =
      starting_shapes(graph.states, engine_.starting_sizes(), [&](const std::string& name) {
        const Binding* given = find_binding(inputs, name, 0);
        return given != nullptr && given->tensor.has_value() ? &given->tensor.shape() : nullptr;
      });
  for (size_t i = 0; i < states_.size(); ++i) {
    if (states_.has_run(i) || shapes[i] == states_.value(i).shape()) continue;
    const State& state = graph.states[i];
    states_.replace(i, starting_value(state.initial, graph.type(state.before), shapes[i],
                                      engine_.compiler().options.limits));
  }
}

void Session::run(const std::vector<std::string>& names, const Bindings& inputs, const Bindings& out,
                  const RunControl& control, std::vector<Outputs::Entry>* results) try {
  const Turn turn(variables_->turns);
  begin(turn);
  select_states();
  const auto [runnable, registers] = program_for(names, inputs);
  States::Run run(states_, registers);
  bind_inputs(*runnable.model, inputs, registers);
  bind_outputs(runnable, out, registers);
  if (has_timeout()) avoid_unowned_buffers(registers, engine_.compiler());
  if (!out.empty()) share_buffers(runnable, registers);
  for (size_t i = 0; results == nullptr && i < names.size(); ++i) {
    if (!work_->buffers[i]) fail(Fault::kInvalidInput, "output {} has no buffer", Quoted{names[i]});
  }
  const auto is_new = [&](const StartingSize& size) { return !states_.has_run(size.state); };
  if (std::ranges::any_of(engine_.starting_sizes(), is_new)) start_state(inputs);
  run.bind({}, engine_.compiler().options.zero_copy);
  work_->interpreter.run(runnable, registers, control);

  if (results) results->reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    Registers::Cell& cell = registers.cells[registers.program->outputs[i]];
    if (const TensorView* buffer = work_->buffers[i]) {
      check_buffer(*buffer, cell.view->dtype(), cell.view->shape(), names[i]);
      if (cell.view != buffer) copy_tensor(*cell.view, *buffer);
      if (results) results->emplace_back(names[i], Tensor(*buffer, nullptr));
    } else {
      results->emplace_back(names[i], cell.take());
    }
  }
  run.commit();
} catch (const Unmappable& error) {
  for (const Bindings* side : {&inputs, &out}) {
    for (const Binding& given : *side) {
      if (error.is_about(given.tensor))
        fail(Fault::kInvalidInput, "{} {}: {}", side == &out ? "output" : "input", Quoted{given.name},
             error.what());
    }
  }
  throw;
}

}  // namespace marquet
