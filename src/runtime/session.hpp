#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "marquet/model.hpp"
#include "runtime/interpreter.hpp"
#include "runtime/states.hpp"

namespace marquet {

// One caller's state, which the sessions of a model's signatures share. They take turns on it.
struct Variables {
  TurnLock turns;
  States states;
  const Engine* selected = nullptr;  // Whose states are in use.
  int abandoned_runs = 0;            // That forks have left behind.
};

// One caller's arenas and state. It checks the caller's tensors, and its calls take turns.
class Session {
 public:
  explicit Session(Engine& engine, std::shared_ptr<Variables> variables = std::make_shared<Variables>());

  Outputs run(const Bindings& inputs, const RunOptions& options, const RunControl& control = {});
  void run_into(const Bindings& inputs, const Bindings& outputs);
  void reset();

 private:
  // All that a run changes before it has succeeded.
  struct Workspace {
    explicit Workspace(Engine& engine);

    Interpreter interpreter;
    Registers main;
    // The latest program for other tensors than the model's outputs, or for overridden inputs.
    std::shared_ptr<const Runnable> other_runnable;
    std::optional<Registers> other;
    std::vector<const TensorView*> buffers;  // The caller's, per output.
  };

  void begin(const Turn& turn);
  void select_states();
  // Adds a result for each of `names` to `results`, unless that is null.
  void run(const std::vector<std::string>& names, const Bindings& inputs, const Bindings& out,
           const RunControl& control, std::vector<Outputs::Entry>* results);
  std::pair<const Runnable&, Registers&> program_for(const std::vector<std::string>& names,
                                                     const Bindings& inputs);
  void bind_inputs(const ImportedModel& model, const Bindings& inputs, Registers& registers) const;
  void bind_outputs(const Runnable& runnable, const Bindings& out, Registers& registers);
  void share_buffers(const Runnable& runnable, Registers& registers) const;
  void start_state(const Bindings& inputs);

  Engine& engine_;
  std::shared_ptr<Variables> variables_;
  States& states_ = variables_->states;
  int abandoned_runs_ = 0;  // Of those that it has seen.
  std::unique_ptr<Workspace> work_;
};

// These throw InvalidInput unless the input can be this tensor, or have this shape.
void check_input(const Port& port, const TensorType& type, const TensorView& given);
void check_input_shape(const Port& port, const TensorType& type, const Shape& shape);

}  // namespace marquet
