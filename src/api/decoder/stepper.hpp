#pragma once

#include <map>

#include "api/decoder/step_inputs.hpp"
#include "runtime/interpreter.hpp"
#include "runtime/states.hpp"

namespace marquet::decoding {

using NamedTensors = std::map<std::string, Tensor>;

// One conversation's caches and arenas. It knows how many tokens the caches hold, but not which.
// Its calls must take turns.
class Stepper {
 public:
  // `max_length` is the caller's, or kNoLimit.
  Stepper(Engine& engine, const DecoderPrograms& programs, NamedTensors fixed, int64_t max_length);

  // That or the model's own, whichever is less.
  int64_t max_length() const { return max_length_; }
  int64_t held() const { return held_; }

  // Holds at most this many afterwards, and none if the caches can't be cut back.
  void keep(int64_t tokens);
  // Whether the way to this length is to drop all that it holds, and run that again with the rest.
  bool should_restart(int64_t final_length) const;
  // Runs the tokens that follow those held, in chunks, and returns the last one's logits. If it throws, it
  // still holds the chunks that have run.
  Tensor advance(std::span<const int64_t> tokens);

 private:
  // A program as this conversation runs it.
  struct Call {
    explicit Call(const StepProgram& step) : program(step), registers(*step.runnable->program) {}

    const StepProgram& program;
    Registers registers;
    std::vector<InputWriter> writers;  // Per input.
    std::vector<const Tensor*> fixed;  // Likewise.
  };

  void take_up(std::optional<Call>& call, const StepProgram& program, int64_t slots);
  void start_caches();
  bool can_cut_back() const;
  void execute(Call& call, const Step& step);
  void keep_results(Call& call);
  Tensor take_logits(Call& call, const Step& step) const;
  Tensor run_first(Call& call, const Step& step);
  void run_setup(Call& call);
  Tensor run_step(Call& call, const Step& step);

  const DecoderPrograms& programs_;
  const Limits& limits_;
  NamedTensors fixed_;
  int64_t max_length_;
  int64_t open_slots_;  // For a cache whose size the model leaves open.
  Interpreter interpreter_;
  std::optional<Call> first_;
  std::optional<Call> setup_;  // Until it has run.
  std::optional<Call> step_;
  States states_;
  int64_t held_ = 0;
  int64_t final_length_ = 0;  // That the latest tokens were run for.
};

}  // namespace marquet::decoding
