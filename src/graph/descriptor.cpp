// Tensors on dma-bufs, memfds and files.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/dims.hpp"
#include "base/message.hpp"
#include "graph/storage.hpp"
#include "graph/views.hpp"

namespace marquet {
namespace {

struct MappedDescriptor {
  int descriptor = -1;
  void* address = MAP_FAILED;
  size_t bytes = 0;

  ~MappedDescriptor() {
    if (address != MAP_FAILED) munmap(address, bytes);
    if (descriptor >= 0) close(descriptor);
  }
};

[[noreturn]] void refuse_descriptor(int descriptor) {
  fail(Fault::kInvalidInput, "descriptor {} can't be used: {}", descriptor,
       std::generic_category().message(errno));
}

int64_t size_of(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) refuse_descriptor(descriptor);
  if (S_ISDIR(status.st_mode)) {
    errno = EISDIR;
    refuse_descriptor(descriptor);
  }
  if (S_ISREG(status.st_mode) && status.st_size > 0) return status.st_size;
  // A dma-buf tells its size by a seek to the end, and allows no other seek but to 0.
  const off_t position = std::max<off_t>(lseek(descriptor, 0, SEEK_CUR), 0);
  const off_t end = lseek(descriptor, 0, SEEK_END);
  if (end < 0) refuse_descriptor(descriptor);
  lseek(descriptor, position, SEEK_SET);
  return end;
}

// Before Linux 5.3, all dma-bufs share one inode, which has no size.
std::pair<uint64_t, uint64_t> file_of(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || status.st_size == 0) return {};
  return {status.st_dev, status.st_ino};
}

}  // namespace

Tensor Tensor::from_descriptor(int descriptor, DType dtype, Shape shape, int64_t offset) {
  const int64_t end = checked_add(offset, checked_bytes(dtype, shape));
  if (const int64_t size = size_of(descriptor); offset < 0 || end > size) {
    fail(Fault::kInvalidInput, "descriptor {} holds {} bytes, but the tensor lies from {} to {}", descriptor,
         size, offset, end);
  }
  const auto mapping = std::make_shared<MappedDescriptor>();
  mapping->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (mapping->descriptor < 0) refuse_descriptor(descriptor);
  const int seals = std::max(fcntl(descriptor, F_GET_SEALS), 0);
  const bool may_write = (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY &&
                         (seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) == 0;
  // Before Linux 6.7, a write seal bars shared mappings even for reading. A private one reads the same pages.
  const int sharing = (seals & F_SEAL_WRITE) != 0 ? MAP_PRIVATE : MAP_SHARED;
  mapping->bytes = std::max<int64_t>(end, 1);
  mapping->address =
      mmap(nullptr, mapping->bytes, PROT_READ | (may_write ? PROT_WRITE : 0), sharing, descriptor, 0);
  using Writers = Storage::Writers;
  const Writers others = (seals & F_SEAL_WRITE) != 0 ? Writers::kNone : Writers::kOthers;
  const Storage::Memory memory{
      .address = mapping->address == MAP_FAILED ? nullptr : static_cast<std::byte*>(mapping->address),
      .descriptor = mapping->descriptor,
      .file = file_of(descriptor),
      .begin = offset,
      .end = end,
      .writers = may_write ? Writers::kAny : others};
  return Storage::first(std::make_shared<Storage>(memory, mapping), dtype, std::move(shape));
}

TensorView TensorView::part(TensorView view) const {
  const int64_t start = static_cast<std::byte*>(view.data_) - static_cast<std::byte*>(data_);
  if (is_opaque(*this) || is_opaque(view) || start < 0 || start + extent_bytes(view) > extent_bytes(*this))
    fail(Fault::kInvalidInput, "the view doesn't lie within the tensor");
  view.writable_ = view.writable_ && writable_;
  view.descriptor_ = descriptor_;
  view.owner_ = owner_;
  view.storage_ = storage_;
  view.storage_offset_ = storage_ ? storage_offset_ + start : 0;
  return view;
}

}  // namespace marquet
