#pragma once

// The memory of large results, kept for later runs once the caller has dropped them. The C library would give
// it back to the system, and getting fresh pages takes longer than most steps take to fill them.

#include <cstdint>
#include <memory>

namespace marquet {

// One context's. It keeps no more than its last run used, and frees that when it goes. Results may outlive
// it, and may be dropped on any thread.
class ResultMemory {
 public:
  // The C library reuses smaller blocks well.
  static constexpr int64_t kLeastBytes = 512 << 10;

  // Uninitialised. `alignment` is the same in every call.
  std::shared_ptr<void> take(int64_t bytes, int64_t alignment);
  // Frees what the run has shown to be too much, and never keeps more than `limit` bytes.
  void end_run(int64_t limit);

 private:
  class Shelf;
  class Loan;

  std::shared_ptr<Shelf> shelf_;  // Once there has been a large result.
  int64_t taken_bytes_ = 0;       // In this run.
};

}  // namespace marquet
