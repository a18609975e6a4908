#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "marquet/tensor.hpp"

namespace marquet {

// What a tensor and its parts share when they lie in a descriptor, in a device's buffer, or in host memory
// that the caller keeps for many runs. It remembers what it has been imported as. Thread-safe.
class Storage {
 public:
  enum class Writers : uint8_t {
    kAny,
    kOthers,  // Its pages are read-only here, but may change between runs.
    kNone,
  };
  struct Memory {
    std::byte* address = nullptr;  // Of offset 0. Null if the CPU can't address it.
    int descriptor = -1;
    // The device and inode of the file behind the descriptor, or zeros if they don't tell it from others.
    std::pair<uint64_t, uint64_t> file{};
    // The offsets between which its tensors lie.
    int64_t begin = 0;
    int64_t end = 0;
    Writers writers = Writers::kAny;
  };
  // How one memory kind sees it. With neither a buffer nor a refusal, each run makes an import of its own.
  struct Import {
    const void* importer = nullptr;
    bool is_for_writing = false;
    std::shared_ptr<void> buffer{};
    int64_t start = 0;  // The offset at which the buffer begins.
    std::string refusal{};
  };

  // `owner` keeps the memory alive. It is null if that is left to the caller.
  Storage(const Memory& given, std::shared_ptr<const void> owner) : memory(given), owner_(std::move(owner)) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  const Memory memory;

  // Null for plain memory.
  static const std::shared_ptr<Storage>& of(const TensorView& view) { return view.storage_; }
  static int64_t offset_of(const TensorView& view) { return view.storage_offset_; }
  // The tensor at the storage's beginning.
  static Tensor first(std::shared_ptr<Storage> storage, DType dtype, Shape shape, Shape strides = {});
  // Another tensor in the same storage, `offset` bytes on from this one. Throws InvalidInput if it doesn't
  // fit.
  static Tensor view(const TensorView& tensor, DType dtype, Shape shape, Shape strides, int64_t offset = 0);
  // The same tensor, with a storage if it had none.
  static Tensor adopt(const TensorView& view);

  // For a storage without an address: copies between one of its tensors and one in the CPU's reach.
  virtual void copy(const TensorView& from, const TensorView& to) const;

  // Null if there is none.
  std::shared_ptr<const Import> find(const void* importer, bool is_for_writing) const;
  // Replaces any that find() would give.
  void remember(std::shared_ptr<const Import> import);
  void forget(const void* importer);

 private:
  std::shared_ptr<const void> owner_;                   // First, so that the memory outlasts its imports.
  std::vector<std::shared_ptr<const Import>> imports_;  // Under a BriefLock.
};

// Whether the CPU can't address the tensor's elements.
inline bool is_opaque(const TensorView& view) { return view.address() == nullptr && view.count() > 0; }

// The host needs the elements of a tensor in a descriptor that it can't map. Whoever knows the tensor's name
// catches this and adds it.
class Unmappable final : public InvalidInput {
 public:
  Unmappable(const TensorView& view, const std::string& cause);

  bool is_about(const TensorView& view) const {
    return Storage::of(view).get() == storage_ && Storage::offset_of(view) == offset_;
  }

 private:
  const Storage* storage_;
  int64_t offset_;
};

}  // namespace marquet
