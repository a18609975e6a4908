#include "base/os/shareable_memory.hpp"

#include <fcntl.h>
#include <linux/dma-heap.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/message.hpp"

namespace marquet {
namespace {

// -1 if there is none.
int open_dma_buf(int64_t bytes) {
  const int heap = open("/dev/dma_heap/system", O_RDONLY | O_CLOEXEC);
  if (heap < 0) return -1;
  dma_heap_allocation_data request{};
  request.len = bytes;
  request.fd_flags = O_RDWR | O_CLOEXEC;
  const bool is_made = ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &request) == 0;
  close(heap);
  return is_made ? static_cast<int>(request.fd) : -1;
}

}  // namespace

int open_shareable_memory(int64_t bytes) {
  if (const int descriptor = open_dma_buf(bytes); descriptor >= 0) return descriptor;
  // Drivers take whole pages.
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int descriptor = memfd_create("marquet", MFD_CLOEXEC);
  if (descriptor >= 0 && ftruncate(descriptor, (bytes + page - 1) / page * page) == 0) return descriptor;
  const int error = errno;
  if (descriptor >= 0) close(descriptor);
  fail(Fault::kLimit, "{} bytes with a descriptor can't be had: {}", bytes,
       std::generic_category().message(error));
}

}  // namespace marquet
