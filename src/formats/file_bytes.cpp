#include "formats/file_bytes.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <system_error>
#include <vector>

#include "base/interruption.hpp"
#include "base/message.hpp"
#include "base/scratch.hpp"
#include "base/thread_pool.hpp"
#include "formats/file_parts.hpp"
#include "graph/convert.hpp"

namespace marquet {
namespace {

constexpr size_t kChunkBytes = size_t{256} << 10;

// Gets the pages in one call, which is quicker than a fault for each. It is only a hint.
void populate([[maybe_unused]] std::span<std::byte> memory) {
#ifdef MADV_POPULATE_WRITE
  const uintptr_t lead = reinterpret_cast<uintptr_t>(memory.data()) % sysconf(_SC_PAGESIZE);
  madvise(memory.data() - lead, lead + memory.size(), MADV_POPULATE_WRITE);
#endif
}

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

class OpenFile {
 public:
  explicit OpenFile(const std::string& path) : path_(path) {
    require(!path.empty(), "the model's path is empty");
    require(path.find('\0') == std::string::npos, "the model's path holds a null character");
    // Opening a pipe would otherwise wait for a writer.
    file_.number = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file_.number < 0) cannot_read();
    opened_ = status();
    require(!S_ISDIR(opened_.st_mode), "{}: this is a folder (a directory), not a file", path);
    require(S_ISREG(opened_.st_mode), "{}: this is not a regular file", path);
  }

  size_t size() const { return opened_.st_size; }

  std::shared_ptr<void> map() const {
    void* address = mmap(nullptr, size(), PROT_READ, MAP_PRIVATE, file_.number, 0);
    if (address == MAP_FAILED) cannot_read();
    return {address, [bytes = size()](void* start) { munmap(start, bytes); }};
  }

  // Each call is a chance to interrupt the load.
  void read(size_t offset, std::span<std::byte> to) const {
    while (!to.empty()) {
      check_interruption();
      const ssize_t count = pread(file_.number, to.data(), to.size(), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) cannot_read();
      if (count == 0) changed();
      offset += count;
      to = to.subspan(count);
    }
  }

  // Most of the time goes to getting pages, which threads can share. They can't report a fault, so a chunk
  // that one of them has not got whole is read again.
  void read_whole(std::span<std::byte> content, int threads) const {
    constexpr size_t kChunksPerBatch = 16;
    constexpr size_t kBatchBytes = kChunksPerBatch * kChunkBytes;
    const Threads team(content.size() < kBatchBytes ? 1 : threads);
    for (size_t start = 0; start < content.size(); start += kBatchBytes) {
      check_interruption();
      const size_t chunks = std::min(kChunksPerBatch, (content.size() - start - 1) / kChunkBytes + 1);
      const auto offset = [&](size_t index) { return start + index * kChunkBytes; };
      const auto chunk = [&](size_t index) {
        return content.subspan(offset(index), std::min(kChunkBytes, content.size() - offset(index)));
      };
      std::array<bool, kChunksPerBatch> is_whole{};
      team.for_each(static_cast<int64_t>(chunks), [&](int64_t index, int) {
        const std::span<std::byte> to = chunk(index);
        populate(to);
        is_whole[index] = pread(file_.number, to.data(), to.size(), offset(index)) == std::ssize(to);
      });
      for (size_t index = 0; index < chunks; ++index) {
        if (!is_whole[index]) read(offset(index), chunk(index));
      }
    }
  }

  // A file's time is coarse, is set when a write starts, and may be set back afterwards, as by `cp -p`. So
  // one that was touched about now may have changed with no trace in it, and is read a second time.
  void expect_still(std::span<const std::byte> content) const {
    constexpr time_t kJustNowSeconds = 3;
    const time_t touched = status().st_ctim.tv_sec;
    if (touched != opened_.st_ctim.tv_sec || std::abs(opened_at_ - touched) <= kJustNowSeconds) {
      std::vector<std::byte> chunk(std::min(kChunkBytes, size()));
      for (size_t offset = 0; offset < size(); offset += chunk.size()) {
        chunk.resize(std::min(chunk.size(), size() - offset));
        read(offset, chunk);
        if (std::memcmp(chunk.data(), &content[offset], chunk.size()) != 0) changed();
      }
    }
    const struct stat now = status();
    if (now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
      changed();
    }
  }

 private:
  struct stat status() const {
    struct stat found{};
    if (fstat(file_.number, &found) != 0) cannot_read();
    return found;
  }

  [[noreturn]] void cannot_read() const {
    invalid("{}: the file can't be read: {}", path_, std::generic_category().message(errno));
  }
  [[noreturn]] void changed() const { invalid("{}: the file changed while it was being read", path_); }

  const std::string& path_;
  Descriptor file_{-1};
  struct stat opened_{};
  time_t opened_at_ = time(nullptr);
};

}  // namespace

FileBytes FileBytes::read(const std::string& path, int64_t most_bytes, int threads, StartCheck* check_start) {
  const OpenFile file(path);
  if (check_start != nullptr) {
    std::vector<std::byte> start(std::min(file.size(), kStartBytes));
    file.read(0, start);
    check_start(path, start);
  }
  const auto size = static_cast<int64_t>(file.size());
  // A small limit is meant for tensors, not for the nodes and names beside them.
  constexpr int64_t kAlwaysRead = int64_t{16} << 20;
  if (size > std::max(most_bytes, kAlwaysRead)) {
    fail(Fault::kLimit, "{}: reading the file's {} bytes would pass the memory_bytes limit", path, size);
  }
  // Not in huge pages: most of it is read once, and a busy or virtual machine can be slow to find them.
  const std::shared_ptr<void> memory = allocate_aligned(size);
  const std::span content(static_cast<std::byte*>(memory.get()), file.size());
  file.read_whole(content, threads);
  file.expect_still(content);
  return {content, memory, path, std::make_shared<FileParts>(memory)};
}

FileBytes FileBytes::map(const std::string& path) {
  const OpenFile file(path);
  if (file.size() == 0) return {{}, nullptr, path};
  std::shared_ptr<void> mapping = file.map();
  const std::span content(static_cast<const std::byte*>(mapping.get()), file.size());
  return {content, std::move(mapping), path};
}

FileBytes FileBytes::copy(std::span<const std::byte> bytes) {
  const std::shared_ptr<void> memory = allocate_aligned(std::ssize(bytes));
  auto* start = static_cast<std::byte*>(memory.get());
  std::copy(bytes.begin(), bytes.end(), start);
  return {{start, bytes.size()}, memory, {}, std::make_shared<FileParts>(memory)};
}

ConstantPtr FileBytes::constant(std::span<const std::byte> part, DType dtype, Shape shape) const {
  for (const int64_t size : shape) require(size >= 0, "a constant has the size {}", size);
  // Their elements are pointers, which must never come from a file.
  require(dtype != DType::kString, "strings can't be stored as raw bytes");
  const int64_t needed = stored_size(dtype, shape);
  require(needed == std::ssize(part), "{} data of shape {} takes {} bytes, but the file has {}", dtype, shape,
          needed, part.size());
  if (part.empty()) return std::make_shared<Constant>(Tensor(dtype, std::move(shape)));
  const std::shared_ptr<const StoredBytes> stored =
      parts ? parts->take(part)
            : std::make_shared<StoredBytes>(StoredBytes::Held(owner, part.data()), needed,
                                            StoredBytes::Origin{.mapped = true});
  if (dtype == DType::kBool) {
    const StoredBytes::Held held = stored->hold();
    if (std::any_of(held.get(), held.get() + needed, [](std::byte byte) { return byte > std::byte{1}; })) {
      Tensor truths(dtype, std::move(shape));
      convert(DType::kUint8, held.get(), dtype, truths.address(), needed);
      return std::make_shared<Constant>(std::move(truths));
    }
  }
  return std::make_shared<Constant>(dtype, std::move(shape),
                                    dtype_bits(dtype) < 8 ? Encoding::kPacked : Encoding::kPlain, stored);
}

void FileBytes::seal() const {
  if (parts) parts->seal();
}

size_t FileBytes::hash() const {
  const StoredBytes::Held whole = parts ? parts->hold(bytes) : StoredBytes::Held(owner, bytes.data());
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(whole.get()), bytes.size()});
}

int64_t stored_size(DType dtype, const Shape& shape) {
  const int64_t count = element_count(shape);
  const int bits = dtype_bits(dtype);
  return bits < 8 ? checked_add(checked_mul(count, bits), 7) / 8 : checked_mul(count, dtype_size(dtype));
}

}  // namespace marquet
