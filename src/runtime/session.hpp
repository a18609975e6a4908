#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "marquet/model.hpp"
#include "runtime/interpreter.hpp"

namespace marquet {

// One caller's arenas and state. It checks the caller's tensors, and runs one call at a time.
class Session {
 public:
  explicit Session(Engine& engine);

  Outputs run(const Bindings& inputs, const RunOptions& options, std::vector<StepTime>* profile = nullptr);
  void run_into(const Bindings& inputs, const Bindings& outputs);
  void reset();

 private:
  // Adds a result for each output to `results`, unless that is null.
  void run(const Runnable& runnable, Activation& activation, const Bindings& inputs, const Bindings& out,
           const RunControl& control, std::vector<Outputs::Entry>* results);
  void bind_inputs(const Bindings& inputs, const Bindings& out, Activation& activation) const;
  void bind_outputs(const Runnable& runnable, const Bindings& out, Activation& activation);
  void bind_state(Activation& activation) const;
  void advance_state(Activation& activation);

  Engine& engine_;
  Interpreter interpreter_;
  Activation main_;
  // The latest program for other tensors than the model's outputs.
  std::shared_ptr<const Runnable> other_runnable_;
  std::optional<Activation> other_;
  // A run reads the one and writes the other, so that a failed run changes nothing.
  std::vector<Tensor> state_;
  std::vector<Tensor> next_state_;
  std::vector<const TensorView*> buffers_;  // The caller's, per output.
};

// Throws InvalidInput unless the input can have this shape.
void check_input_shape(const Port& port, const TensorType& type, const Shape& shape);

}  // namespace marquet
