#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/message.hpp"
#include "base/scratch.hpp"
#include "formats/import.hpp"

namespace marquet {
namespace {

struct OpenFile {
  int descriptor;
  ~OpenFile() {
    if (descriptor >= 0) close(descriptor);
  }
};

[[noreturn]] void cannot_read(const std::string& path) {
  invalid(path, ": the file can't be read: ", std::generic_category().message(errno));
}

}  // namespace

FileBytes FileBytes::map(const std::string& path) {
  require(!path.empty(), "the model's path is empty");
  require(path.find('\0') == std::string::npos, "the model's path holds a null character");
  // Opening a pipe would otherwise wait for a writer.
  const OpenFile file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)};
  struct stat status{};
  if (file.descriptor < 0 || fstat(file.descriptor, &status) != 0) cannot_read(path);
  require(!S_ISDIR(status.st_mode), path, ": this is a folder (a directory), not a file");
  require(S_ISREG(status.st_mode), path, ": this is not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {{}, nullptr, path};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor, 0);
  if (address == MAP_FAILED) cannot_read(path);
  std::shared_ptr<void> mapping(address, [size](void* start) { munmap(start, size); });
  return {{static_cast<const std::byte*>(address), size}, std::move(mapping), path};
}

FileBytes FileBytes::copy(std::span<const std::byte> bytes) {
  std::shared_ptr<void> memory = allocate_aligned(std::ssize(bytes));
  auto* start = static_cast<std::byte*>(memory.get());
  std::copy(bytes.begin(), bytes.end(), start);
  return {{start, bytes.size()}, std::move(memory), {}};
}

ConstantPtr FileBytes::constant(std::span<const std::byte> part, DType dtype, Shape shape) const {
  for (const int64_t size : shape) require(size >= 0, "a constant has the size ", size);
  const int64_t needed = checked_mul(element_count(shape), dtype_size(dtype));
  require(needed == std::ssize(part), dtype, " data of shape ", shape, " takes ", needed,
          " bytes, but the file has ", part.size());
  if (part.empty()) return std::make_shared<Constant>(Tensor(dtype, std::move(shape)));
  const auto is_not_0_or_1 = [](std::byte byte) { return byte > std::byte{1}; };
  if (dtype == DType::kBool && std::any_of(part.begin(), part.end(), is_not_0_or_1)) {
    Tensor truths(dtype, std::move(shape));
    std::transform(part.begin(), part.end(), truths.mutable_data<bool>().begin(),
                   [](std::byte byte) { return byte != std::byte{0}; });
    return std::make_shared<Constant>(std::move(truths));
  }
  const TensorView view(dtype, static_cast<const void*>(part.data()), std::move(shape));
  return std::make_shared<Constant>(Tensor(view, owner), !path.empty());
}

}  // namespace marquet
