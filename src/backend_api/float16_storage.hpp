#pragma once

#include <vector>

#include "backend_api/backend.hpp"

namespace marquet {

// A second base for a built-in backend that keeps some float32 tensors in float16.
class Float16Storage {
 public:
  // Asked once the partition's groups are found, and before it is lowered. The values must be made and read
  // by its nodes alone, and the answer holds for a size class. lower() then finds them with that type.
  virtual std::vector<ValueId> float16_values(const Lowering& lowering) const = 0;

 protected:
  ~Float16Storage() = default;
};

}  // namespace marquet
