#pragma once

// Writes the ids, the mask, the positions and the lengths that a step takes.

#include "api/decoder/programs.hpp"

namespace marquet::decoding {

struct Step {
  std::span<const int64_t> tokens;
  int64_t past = 0;          // The tokens before them.
  int64_t final_length = 0;  // Once all chunks have run.
  int64_t cache_rows = 0;    // At least the total.

  int64_t total() const { return past + std::ssize(tokens); }
  bool is_last() const { return total() == final_length; }
};

// What a mask's columns stand for.
struct MaskLayout {
  enum class Columns : uint8_t {
    kSequence,  // All tokens so far.
    kStep,      // The step's tokens.
    kSlots,     // `width` positions from the first on.
    kWindow,    // `width` positions up to the last.
  };
  Columns columns = Columns::kSequence;
  int64_t width = 0;
};

// `slots` are those of the model's caches, or 0 if they have none.
MaskLayout mask_layout_of(const StepInput& mask, const StepProgram& program, const DecoderPrograms& programs,
                          int64_t slots);

// One input's memory, which it keeps from step to step.
class InputWriter {
 public:
  InputWriter(const StepInput& input, MaskLayout layout, int64_t padded_tokens)
      : input_(&input), layout_(layout), padded_tokens_(padded_tokens) {}

  // Valid until the next call.
  const TensorView& write(const Step& step);

 private:
  void reshape(int64_t rows, int64_t columns);
  void fill(int64_t first, int64_t count, double value) const;
  void write_sequence(const Step& step, int64_t tokens);
  void write_mask(const Step& step, int64_t tokens);
  void write_number(int64_t number);

  const StepInput* input_;
  MaskLayout layout_;
  int64_t padded_tokens_;
  Tensor memory_;
  TensorView view_;
  Shape shape_;
  std::vector<int64_t> numbers_;
};

}  // namespace marquet::decoding
