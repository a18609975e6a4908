#include "runtime/session.hpp"

#include <algorithm>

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
  const auto end = [&](const TensorView& view) {
    const int64_t extent = view.strides().empty() ? view.count() : extent_of(view.shape(), view.strides());
    return start(view) + extent * dtype_size(view.dtype());
  };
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

Session::Session(Engine& engine) : engine_(engine), interpreter_(engine), main_(*engine.main()->program) {
  reset();
}

void Session::reset() {
  std::vector<Tensor> state;
  std::vector<Tensor> next;
  for (const State& given : engine_.imported().graph.states) {
    state.push_back(Tensor::copy_of(given.initial));
    next.emplace_back(given.initial.dtype(), given.initial.shape());
  }
  state_ = std::move(state);
  next_state_ = std::move(next);
}

Outputs Session::run(const Bindings& inputs, const RunOptions& options, std::vector<StepTime>* profile) {
  if (!(options.timeout >= 0)) fail(Fault::kInvalidInput, "the timeout must not be negative");
  RunControl control{options.timeout, options.cancelled ? &options.cancelled : nullptr, profile};
  if (options.timeout > 0 || profile != nullptr) control.start = RunControl::Clock::now();
  std::vector<Outputs::Entry> results;
  if (options.outputs.empty() || options.outputs == engine_.main()->output_names) {
    run(*engine_.main(), main_, inputs, options.out, control, &results);
    return Outputs(std::move(results));
  }
  if (!other_ || other_runnable_->output_names != options.outputs) {
    other_.reset();
    other_runnable_ = engine_.runnable_for(options.outputs);
    other_.emplace(*other_runnable_->program);
  }
  run(*other_runnable_, *other_, inputs, options.out, control, &results);
  return Outputs(std::move(results));
}

void Session::run_into(const Bindings& inputs, const Bindings& outputs) {
  run(*engine_.main(), main_, inputs, outputs, {}, nullptr);
}

void Session::bind_inputs(const Bindings& inputs, const Bindings& out, Activation& activation) const {
  const ImportedModel& model = engine_.imported();
  const Port* missing = nullptr;
  size_t used = 0;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    const TensorType& type = model.graph.type(model.graph.inputs[i]);
    Activation::Cell& cell = activation.cells[activation.program->inputs[i]];
    const Binding* given = find_binding(inputs, port.name, i);
    if (given == nullptr) {
      if (!port.fallback && !type.optional && missing == nullptr) missing = &port;
      cell.view = port.fallback ? &port.fallback->tensor() : &cell.held;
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
  for (const Port& port : model.inputs) {
    if (!port.fallback || find_binding(inputs, port.name, 0)) names.push_back(port.name);
  }
  refuse_stray(inputs, names, "input");
  if (missing)
    fail(Fault::kInvalidInput, "input ", Quoted{missing->name}, " (", describe(missing->declared),
         ") is missing");
}

void Session::bind_outputs(const Runnable& runnable, const Bindings& out, Activation& activation) {
  buffers_.assign(runnable.output_names.size(), nullptr);
  if (out.empty()) return;
  for (const Binding& given : out) {
    const auto& names = runnable.output_names;
    const size_t first = std::find(names.begin(), names.end(), given.name) - names.begin();
    if (first == names.size() || buffers_[first] != nullptr) refuse_stray(out, names, "output");
    check_output_buffer(given, out);
    for (size_t i = first; i < names.size(); ++i) {
      if (names[i] == given.name) buffers_[i] = &given.tensor;
    }
    activation.cells[activation.program->outputs[first]].target = &given.tensor;
  }
}

void Session::bind_state(Activation& activation) const {
  const Program& program = *activation.program;
  for (size_t i = 0; i < state_.size(); ++i) {
    activation.cells[program.inputs[program.inputs.size() - state_.size() + i]].view = &state_[i];
    const Register after = program.outputs[buffers_.size() + i];
    const TensorType& type = program.registers[after].type;
    if (!activation.cells[after].target && type.is_static() && type.shape == next_state_[i].shape()) {
      activation.cells[after].target = &next_state_[i];
    }
  }
}

void Session::advance_state(Activation& activation) {
  for (size_t i = 0; i < state_.size(); ++i) {
    const TensorView& after = *activation.cells[activation.program->outputs[buffers_.size() + i]].view;
    Tensor& next = next_state_[i];
    if (after.dtype() != next.dtype() || after.shape() != next.shape()) {
      next = Tensor::copy_of(after);
    } else if (&after != &next) {
      copy_tensor(after, next);
    }
  }
  state_.swap(next_state_);
}

void Session::run(const Runnable& runnable, Activation& activation, const Bindings& inputs,
                  const Bindings& out, const RunControl& control, std::vector<Outputs::Entry>* results) {
  const ClearAfterwards cleanup{activation};
  const std::vector<std::string>& names = runnable.output_names;
  bind_inputs(inputs, out, activation);
  bind_outputs(runnable, out, activation);
  for (size_t i = 0; results == nullptr && i < names.size(); ++i) {
    if (!buffers_[i]) fail(Fault::kInvalidInput, "output ", Quoted{names[i]}, " has no buffer");
  }
  bind_state(activation);
  interpreter_.run(runnable, activation, control);

  if (results) results->reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    Activation::Cell& cell = activation.cells[activation.program->outputs[i]];
    if (const TensorView* buffer = buffers_[i]) {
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
