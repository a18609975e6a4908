#pragma once

#include <memory>

#include "backends/cpu/common/lowering.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/microkernels/copy.hpp"

namespace marquet::cpu {

// A strided copy with its loops and its kernel chosen. The shape is not empty.
class Copier {
 public:
  Copier() = default;
  Copier(const Target& target, const StridedCopy& copy);

  void run(const std::byte* from, std::byte* to) const;

 private:
  const CopyKernels* kernels_ = nullptr;
  Nest nest_;
  CopyPlane plane_{};
  CopyFunction* function_ = nullptr;
  int threads_ = 1;
};

std::unique_ptr<Kernel> make_copy_kernel(const Target& target, const StridedCopy& copy);

}  // namespace marquet::cpu
