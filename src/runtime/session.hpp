#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "marquet/model.hpp"
#include "runtime/interpreter.hpp"

namespace marquet {

// One caller's arenas and state. It checks the caller's tensors, and its calls take turns.
class Session {
 public:
  explicit Session(Engine& engine);

  Outputs run(const Bindings& inputs, const RunOptions& options, std::vector<StepTime>* profile = nullptr);
  void run_into(const Bindings& inputs, const Bindings& outputs);
  void reset();

 private:
  // All that a run changes before it has succeeded.
  struct Workspace {
    explicit Workspace(Engine& engine);

    Interpreter interpreter;
    Activation main;
    // The latest program for other tensors than the model's outputs, or for overridden inputs.
    std::shared_ptr<const Runnable> other_runnable;
    std::optional<Activation> other;
    std::vector<Tensor> next_state;
    std::vector<const TensorView*> buffers;  // The caller's, per output.
  };

  void begin(const Turn& turn);
  // Adds a result for each of `names` to `results`, unless that is null.
  void run(const std::vector<std::string>& names, const Bindings& inputs, const Bindings& out,
           const RunControl& control, std::vector<Outputs::Entry>* results);
  std::pair<const Runnable&, Activation&> program_for(const std::vector<std::string>& names,
                                                      const Bindings& inputs);
  void bind_inputs(const ImportedModel& model, const Bindings& inputs, const Bindings& out,
                   Activation& activation) const;
  void bind_outputs(const Runnable& runnable, const Bindings& out, Activation& activation);
  void bind_state(Activation& activation) const;
  void advance_state(Activation& activation);

  Engine& engine_;
  TurnLock turns_;
  std::vector<Tensor> state_;
  std::unique_ptr<Workspace> work_;
};

// Throws InvalidInput unless the input can have this shape.
void check_input_shape(const Port& port, const TensorType& type, const Shape& shape);

}  // namespace marquet
