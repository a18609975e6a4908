#pragma once

// Takes a program through its stages, finding each segment's plan from the shapes that reach it.

#include <span>
#include <vector>

#include "runtime/engine.hpp"
#include "runtime/executor.hpp"
#include "runtime/registers.hpp"
#include "runtime/result_memory.hpp"

namespace marquet {

class Interpreter {
 public:
  explicit Interpreter(Engine& engine) : engine_(engine), executor_(engine) {}

  // The cells of the program's inputs must have their views. Afterwards, so have those of its outputs.
  void run(const Runnable& runnable, Registers& registers, const RunControl& control);

  // Plans a program's first segment ahead of any run, if the model fixes its shapes.
  static void prepare(Engine& engine);

 private:
  class DynamicCall;
  void run_stages(const Runnable& runnable, Registers& registers, const RunControl& control);
  void run_segment(const Runnable& runnable, const Stage& stage, Registers& registers,
                   Registers::StageState& state, const RunControl& control);
  void try_segment(const Runnable& runnable, const Stage& stage, Registers& registers,
                   Registers::StageState& state, const RunControl& control, int losses);
  bool reach_opaque_buffers(const Stage& stage, const Plan& plan, Registers& registers) const;
  void execute(Registers::StageState& state, const RunControl& control);
  bool attach_outputs(const Stage& stage, const Plan& plan, Registers& registers);
  void run_dynamic(const Runnable& runnable, const Stage& stage, Registers& registers,
                   Registers::StageState& state, const RunControl& control);

  Engine& engine_;
  Executor executor_;
  ResultMemory results_;
  // Working room for one segment at a time.
  PlanKey key_;
  uint64_t refusing_kinds_ = 0;  // Those that have refused plain memory, as in BufferMemory.
  std::vector<const TensorView*> inputs_;
  std::vector<const TensorView*> outputs_;
};

// Whether kernels can read the tensor, or all in a sequence, as it is: in the CPU's reach, row-major and
// aligned for its type.
bool is_plain(const TensorView& view);

// Throws InvalidInput unless a caller's buffer can take this result.
void check_buffer(const TensorView& buffer, DType dtype, const Shape& shape, std::string_view name);

// The class of a buffer that the engine allocates, or that a caller brings with the same qualities.
BufferClass ideal_buffer(DType dtype, const Compiler& compiler);

}  // namespace marquet
