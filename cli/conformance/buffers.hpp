// The caller's side of a run: memory for every input and output, with guard bytes round each.
#pragma once

#include <memory>
#include <vector>

#include "marquet/model.hpp"

namespace marquet::cli::conformance {

enum class Place : uint8_t {
  kPages,            // Each tensor starts a page, so any device can import it.
  kMisaligned,       // Each starts one element later.
  kPageEnds,         // Each ends a page, and the next can't be touched during a run.
  kDescriptorPages,  // All are in one descriptor, none at its start.
  kDescriptorWithinPages,
};

// The inputs of one run, and what `reference` makes of them.
struct Example {
  Bindings inputs;
  Outputs expected;
};

class Buffers {
 public:
  // For any example with these types and shapes.
  Buffers(const Example& example, Place place);

  // Fills the inputs, runs, and gives the outputs, which last until the next run. Throws if any other byte
  // has changed.
  std::vector<Tensor> run(Context& context, const Example& example);

  // How many descriptors and mappings of all Buffers so far the process still has.
  static int64_t count_leftovers();

 private:
  struct Slot {
    std::string name;
    int64_t offset = 0;
    Tensor tensor{};
  };

  [[noreturn]] void accuse_of_writing(int64_t at) const;

  void protect_next_pages(int access) const;

  Place place_;
  std::shared_ptr<uint8_t> memory_;
  int64_t bytes_ = 0;
  uint8_t fill_;
  size_t input_count_;
  std::vector<Slot> slots_;  // Inputs, then outputs.
};

}  // namespace marquet::cli::conformance
