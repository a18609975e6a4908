#include "base/os/cpu_access.hpp"

#include <linux/dma-buf.h>
#include <sys/ioctl.h>

#include <cerrno>
#include <system_error>

#include "base/message.hpp"

namespace marquet {
namespace {

// Returns 0 or the error.
int synchronize(int descriptor, bool writes, uint64_t moment) {
  dma_buf_sync request{moment | (writes ? DMA_BUF_SYNC_RW : DMA_BUF_SYNC_READ)};
  while (ioctl(descriptor, DMA_BUF_IOCTL_SYNC, &request) != 0) {
    if (errno != EINTR && errno != EAGAIN) return errno;
  }
  return 0;
}

}  // namespace

void CpuAccess::begin() {
  const int error = synchronize(descriptor_, writes_, DMA_BUF_SYNC_START);
  // What file systems, other drivers and sandboxes answer to a request that they don't know.
  if (error == ENOTTY || error == EINVAL || error == ENOSYS || error == EOPNOTSUPP || error == EACCES) {
    descriptor_ = -1;
  } else if (error != 0) {
    fail(Fault::kInvalidInput, "a dma-buf's driver refuses access by the CPU: {}",
         std::generic_category().message(error));
  }
}

void CpuAccess::end() const { synchronize(descriptor_, writes_, DMA_BUF_SYNC_END); }

}  // namespace marquet
