#pragma once

// The memory of large results, kept for later runs once the caller has dropped them. The C library would give
// it back to the system, and getting fresh pages takes longer than most steps take to fill them.

#include <cstdint>
#include <memory>

#include "marquet/tensor.hpp"

namespace marquet {

// One context's. It keeps no more than its last run used, and frees that when it goes. Results may outlive
// it, and may be dropped on any thread.
class ResultMemory {
 public:
  // An uninitialised tensor of numbers, which takes `bytes`. `alignment` is the same in every call.
  Tensor take(DType dtype, Shape shape, int64_t bytes, int64_t alignment);
  // Frees what the run has shown to be too much, and never keeps more than `limit` bytes.
  void end_run(int64_t limit);

 private:
  class Shelf;
  class Loan;

  std::shared_ptr<void> lend(int64_t bytes, int64_t alignment);

  std::shared_ptr<Shelf> shelf_;  // Once there has been a large result.
  int64_t taken_bytes_ = 0;       // In this run.
};

}  // namespace marquet
