#include "runtime/session.hpp"

#include <algorithm>
#include <tuple>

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
      fail(Fault::kInvalidInput, "there is no ", role, " ", Quoted{given.name}, "; the ", role, "s are ",
           quoted_list(names));
    }
    if (find_binding(bindings, given.name, bindings.size()) != &given) {
      fail(Fault::kInvalidInput, role, " ", Quoted{given.name}, " is given twice");
    }
  }
}

void check_input(const Port& port, const TensorType& type, const TensorView& given) {
  if (type.optional && !given.has_value()) return;
  if (given.dtype() != type.dtype) {
    fail(Fault::kInvalidInput, "input ", Quoted{port.name}, " takes ", type.dtype, ", not ", given.dtype());
  }
  if (type.dtype != DType::kSequence) {
    check_input_shape(port, type, given.shape());
  } else if (!given.items().empty() && type.item_dtype != DType::kUndefined &&
             given.items()[0].dtype() != type.item_dtype) {
    fail(Fault::kInvalidInput, "input ", Quoted{port.name}, " takes a ", describe(type), ", not of ",
         given.items()[0].dtype());
  }
}

bool may_overlap(const TensorView& a, const TensorView& b) {
  const auto start = [](const TensorView& view) { return reinterpret_cast<uintptr_t>(view.address()); };
  const auto end = [&](const TensorView& view) { return start(view) + extent_bytes(view); };
  return a.count() > 0 && b.count() > 0 && start(a) < end(b) && start(b) < end(a);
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
  if (overlaps_itself(given.tensor)) fault = "has elements that share memory";
  for (const Binding* other = all.data(); other != &given; ++other) {
    const bool dense = other->tensor.strides().empty() && given.tensor.strides().empty();
    if ((dense || other->tensor.address() == given.tensor.address()) &&
        may_overlap(other->tensor, given.tensor)) {
      fault = "overlaps another output's";
    }
  }
  if (fault) fail(Fault::kInvalidInput, "the buffer for output ", Quoted{given.name}, " ", fault);
}

struct ClearAfterwards {
  Activation& activation;
  ~ClearAfterwards() { activation.clear(); }
};

}  // namespace

void check_input_shape(const Port& port, const TensorType& type, const Shape& shape) {
  if (!type.ranked || std::equal(shape.begin(), shape.end(), type.shape.begin(), type.shape.end(),
                                 [](int64_t given, int64_t wanted) {
                                   return given >= 0 && (wanted == kUnknown || given == wanted);
                                 })) {
    return;
  }
  fail(Fault::kInvalidInput, "input ", Quoted{port.name}, " takes shape ", type.shape, ", not ", shape);
}

Session::Workspace::Workspace(Engine& engine) : interpreter(engine), main(*engine.main()->program) {
  for (const State& given : engine.imported().graph.states)
    next_state.emplace_back(given.initial.dtype(), given.initial.shape());
}

Session::Session(Engine& engine) : engine_(engine) { reset(); }

void Session::begin(const Turn& turn) {
  if (turn.nested())
    fail(Fault::kInvalidInput, "the model's state is in use by the run that this call interrupted");
  // A fork caught it in the middle of a run, so it can't even be freed.
  if (turn.follows_abandoned()) std::ignore = work_.release();
  if (!work_) work_ = std::make_unique<Workspace>(engine_);
}

void Session::reset() {
  const Turn turn(turns_);
  begin(turn);
  std::vector<Tensor> state;
  for (const State& given : engine_.imported().graph.states) state.push_back(Tensor::copy_of(given.initial));
  const BriefLock lock(this);
  state_.swap(state);
}

Outputs Session::run(const Bindings& inputs, const RunOptions& options, std::vector<StepTime>* profile) {
  const RunControl control{profile, profile ? RunControl::Clock::now() : RunControl::Clock::time_point()};
  std::vector<Outputs::Entry> results;
  run(options.outputs.empty() ? engine_.main()->output_names : options.outputs, inputs, options.out, control,
      &results);
  return Outputs(std::move(results));
}

void Session::run_into(const Bindings& inputs, const Bindings& outputs) {
  run(engine_.main()->output_names, inputs, outputs, {}, nullptr);
}

std::pair<const Runnable&, Activation&> Session::program_for(const std::vector<std::string>& names,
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

void Session::bind_inputs(const ImportedModel& model, const Bindings& inputs, const Bindings& out,
                          Activation& activation) const {
  const Port* missing = nullptr;
  size_t used = 0;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    const TensorType& type = model.graph.type(model.graph.inputs[i]);
    Activation::Cell& cell = activation.cells[activation.program->inputs[i]];
    const Binding* given = find_binding(inputs, port.name, i);
    if (given == nullptr) {
      if (!type.optional && missing == nullptr) missing = &port;
      cell.view = &cell.held;
      continue;
    }
    ++used;
    check_input(port, type, given->tensor);
    cell.view = &given->tensor;
    for (const Binding& output : out) {
      if (!may_overlap(given->tensor, output.tensor)) continue;
      if (engine_.compiler().options.zero_copy == ZeroCopy::kRequire) {
        fail(Fault::kInvalidInput, "zero_copy is required, but the buffer for ", Quoted{port.name},
             " must be copied: it overlaps that for ", Quoted{output.name});
      }
      cell.hold(Tensor::copy_of(given->tensor), false);
    }
  }
  if (used == inputs.size() && missing == nullptr) return;
  std::vector<std::string> names;
  names.reserve(model.inputs.size());
  for (const Port& port : model.inputs) names.push_back(port.name);
  refuse_stray(inputs, names, "input");
  if (missing)
    fail(Fault::kInvalidInput, "input ", Quoted{missing->name}, " (", describe(missing->declared),
         ") is missing");
}

void Session::bind_outputs(const Runnable& runnable, const Bindings& out, Activation& activation) {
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
    activation.cells[activation.program->outputs[first]].target = &given.tensor;
  }
}

void Session::bind_state(Activation& activation) const {
  const Program& program = *activation.program;
  for (size_t i = 0; i < state_.size(); ++i) {
    activation.cells[program.inputs[program.inputs.size() - state_.size() + i]].view = &state_[i];
    const Register after = program.outputs[work_->buffers.size() + i];
    const TensorType& type = program.registers[after].type;
    if (!activation.cells[after].target && type.is_static() && type.shape == work_->next_state[i].shape()) {
      activation.cells[after].target = &work_->next_state[i];
    }
  }
}

void Session::advance_state(Activation& activation) {
  for (size_t i = 0; i < state_.size(); ++i) {
    const TensorView& after = *activation.cells[activation.program->outputs[work_->buffers.size() + i]].view;
    Tensor& next = work_->next_state[i];
    if (after.dtype() != next.dtype() || after.shape() != next.shape()) {
      next = Tensor::copy_of(after);
    } else if (&after != &next) {
      copy_tensor(after, next);
    }
  }
  const BriefLock lock(this);
  state_.swap(work_->next_state);
}

void Session::run(const std::vector<std::string>& names, const Bindings& inputs, const Bindings& out,
                  const RunControl& control, std::vector<Outputs::Entry>* results) {
  const Turn turn(turns_);
  begin(turn);
  const auto [runnable, activation] = program_for(names, inputs);
  const ClearAfterwards cleanup{activation};
  bind_inputs(*runnable.model, inputs, out, activation);
  bind_outputs(runnable, out, activation);
  for (size_t i = 0; results == nullptr && i < names.size(); ++i) {
    if (!work_->buffers[i]) fail(Fault::kInvalidInput, "output ", Quoted{names[i]}, " has no buffer");
  }
  bind_state(activation);
  work_->interpreter.run(runnable, activation, control);

  if (results) results->reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    Activation::Cell& cell = activation.cells[activation.program->outputs[i]];
    if (const TensorView* buffer = work_->buffers[i]) {
      check_buffer(*buffer, cell.view->dtype(), cell.view->shape(), names[i]);
      if (cell.view != buffer) copy_tensor(*cell.view, *buffer);
      if (results) results->emplace_back(names[i], Tensor(*buffer, nullptr));
    } else {
      const bool own = cell.view == &cell.held && std::exchange(cell.fresh, false);
      results->emplace_back(names[i], own ? cell.held : Tensor::copy_of(*cell.view));
    }
  }
  advance_state(activation);
}

}  // namespace marquet
