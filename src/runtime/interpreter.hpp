#pragma once

// Takes a program through its stages, finding each segment's plan from the shapes that reach it.

#include <span>
#include <vector>

#include "runtime/engine.hpp"
#include "runtime/executor.hpp"
#include "runtime/lasting_tensor.hpp"

namespace marquet {

// One context's registers and latest plans for one program. It keeps its room from run to run.
struct Registers {
  struct Cell {
    const TensorView* view = nullptr;    // The register's present value.
    const TensorView* target = nullptr;  // Where a segment should write it, if anywhere special.
    LastingTensor* lasting = nullptr;    // Or the state that it updates in place.
    Register shares = kNone;             // The register whose memory either of those is.
    Tensor held;                         // The value, when it is the run's own.
    bool fresh = false;                  // `held` shares its memory with nothing.
    int64_t charged = 0;                 // Its part of `held_bytes`.

    void hold(Tensor tensor, bool unshared);
  };
  struct StageState {
    PlanKey key;
    BoundPlan bound;
    std::vector<Registers> bodies;
  };

  explicit Registers(const Program& run);
  // Lets go of all that the last run left in the registers.
  void clear();

  const Program* program;
  std::vector<Cell> cells;
  std::vector<StageState> stages;
  int64_t held_bytes =
      0;  // Of the results that the run holds between stages, here and in enclosing programs.
};

class Interpreter {
 public:
  explicit Interpreter(Engine& engine) : engine_(engine), executor_(engine.compiler(), engine.threads()) {}

  // The cells of the program's inputs must have their views. Afterwards, so have those of its outputs.
  void run(const Runnable& runnable, Registers& registers, const RunControl& control);

  // Plans a program's first segment ahead of any run, if the model fixes its shapes.
  static void prepare(Engine& engine);

 private:
  class DynamicCall;
  void run_segment(const Runnable& runnable, const Stage& stage, Registers& registers,
                   Registers::StageState& state, const RunControl& control);
  void try_segment(const Runnable& runnable, const Stage& stage, Registers& registers,
                   Registers::StageState& state, const RunControl& control, int losses);
  void make_key(const Stage& stage, Registers& registers, int losses);
  PlanRequest make_request(const Stage& stage, const Registers& registers) const;
  bool attach_outputs(const Stage& stage, const Plan& plan, Registers& registers);
  void run_dynamic(const Runnable& runnable, const Stage& stage, Registers& registers,
                   Registers::StageState& state, const RunControl& control);

  Engine& engine_;
  Executor executor_;
  // Working room for one segment at a time.
  PlanKey key_;
  std::vector<const TensorView*> inputs_;
  std::vector<const TensorView*> outputs_;
};

// Whether kernels can read the tensor, or all in a sequence, as it is: row-major and aligned for its type.
bool is_plain(const TensorView& view);

// Throws InvalidInput unless a caller's buffer can take this result.
void check_buffer(const TensorView& buffer, DType dtype, const Shape& shape, std::string_view name);

// Makes an input a copy of the caller's buffer, which an output overlaps. Throws if copies are forbidden.
void set_apart(Registers::Cell& input, std::string_view name, std::string_view output,
               const Options& options);

// The class of a buffer that the engine allocates, or that a caller brings with the same qualities.
BufferClass ideal_buffer(DType dtype, const Compiler& compiler);

}  // namespace marquet
