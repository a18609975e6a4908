#include "graph/constant.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "base/os/locks.hpp"

namespace marquet {

const Tensor& Constant::tensor() const {
  if (reinterpret_cast<uintptr_t>(bytes()) % dtype_size(dtype()) == 0) return stored_;
  if (const BriefLock lock(this); aligned_.has_value()) return aligned_;
  Tensor copy = Tensor::copy_of(stored_);
  drop_pages();
  const BriefLock lock(this);
  if (!aligned_.has_value()) aligned_ = std::move(copy);
  return aligned_;
}

void Constant::drop_pages() const {
  constexpr int64_t kWorthACall = int64_t{64} * 1024;
  if (!mapped_ || stored_.bytes() < kWorthACall) return;
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const uintptr_t lead = reinterpret_cast<uintptr_t>(bytes()) % page;
  madvise(static_cast<std::byte*>(stored_.address()) - lead, lead + stored_.bytes(), MADV_DONTNEED);
}

}  // namespace marquet
