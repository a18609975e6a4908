#include "graph/constant.hpp"

#include <sys/mman.h>
#include <unistd.h>

namespace marquet {

const Tensor& Constant::tensor() const {
  if (reinterpret_cast<uintptr_t>(bytes()) % dtype_size(dtype()) == 0) return stored_;
  const std::lock_guard lock(aligning_);
  if (!aligned_.has_value()) {
    aligned_ = Tensor::copy_of(stored_);
    drop_pages();
  }
  return aligned_;
}

void Constant::drop_pages() const {
  constexpr int64_t kWorthACall = int64_t{64} * 1024;
  if (!mapped_ || stored_.bytes() < kWorthACall) return;
  static const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const uintptr_t lead = reinterpret_cast<uintptr_t>(bytes()) % page;
  madvise(static_cast<std::byte*>(stored_.address()) - lead, lead + stored_.bytes(), MADV_DONTNEED);
}

}  // namespace marquet
