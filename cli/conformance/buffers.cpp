#include "conformance/buffers.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "text.hpp"

namespace marquet::cli::conformance {
namespace {

constexpr const char* kDescriptorName = "marquet-check";
// Aligned well enough for most devices, though no page starts there.
constexpr int64_t kWithinPage = 768;

bool has_descriptor(Place place) {
  return place == Place::kDescriptorPages || place == Place::kDescriptorWithinPages;
}

struct Descriptor {
  ~Descriptor() {
    if (number >= 0) close(number);
  }
  int number = -1;
};

[[noreturn]] void lacks_memory() {
  throw Error(formatted("the check can't get memory: {}", std::strerror(errno)));
}

}  // namespace

// As floats, the fills are a huge number and a NaN.
Buffers::Buffers(const Example& example, Place place)
    : place_(place),
      fill_(place == Place::kPages || place == Place::kDescriptorWithinPages ? 0x7b : 0xff),
      input_count_(example.inputs.size()) {
  Bindings all = example.inputs;
  for (const auto& [name, tensor] : example.expected) all.push_back({name, tensor});
  const int64_t page = sysconf(_SC_PAGESIZE);
  bytes_ = page;
  for (const auto& [name, tensor] : all) {
    int64_t skew = place == Place::kMisaligned ? dtype_size(tensor.dtype()) : 0;
    if (place == Place::kDescriptorWithinPages) skew = kWithinPage;
    if (place == Place::kPageEnds) skew = page - tensor.bytes() % page;
    slots_.push_back({.name = name, .offset = bytes_ + skew});
    bytes_ += ((skew + tensor.bytes()) / page + 2) * page;
  }

  const Descriptor file{has_descriptor(place) ? memfd_create(kDescriptorName, MFD_CLOEXEC) : -1};
  if (has_descriptor(place) && (file.number < 0 || ftruncate(file.number, bytes_) != 0)) lacks_memory();
  void* mapped = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                      has_descriptor(place) ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file.number, 0);
  if (mapped == MAP_FAILED) lacks_memory();
  memory_.reset(static_cast<uint8_t*>(mapped), [bytes = bytes_](uint8_t* start) { munmap(start, bytes); });
  for (size_t i = 0; i < all.size(); ++i) {
    const TensorView& like = all[i].tensor;
    Slot& slot = slots_[i];
    slot.tensor = has_descriptor(place)
                      ? Tensor::from_descriptor(file.number, like.dtype(), like.shape(), slot.offset)
                      : Tensor(TensorView(like.dtype(), memory_.get() + slot.offset, like.shape()), memory_);
  }
}

void Buffers::accuse_of_writing(int64_t at) const {
  const auto distance = [&](const Slot& slot) {
    return std::max(slot.offset - at, at - (slot.offset + slot.tensor.bytes() - 1));
  };
  const Slot& slot = *std::ranges::min_element(slots_, {}, distance);
  if (distance(slot) <= 0) throw Error(formatted("the caller's {} was overwritten", quote(slot.name)));
  throw Error(formatted("it writes {} {} the caller's {}", counted(distance(slot), "byte"),
                        at < slot.offset ? "before" : "past", quote(slot.name)));
}

void Buffers::protect_next_pages(int access) const {
  if (place_ != Place::kPageEnds) return;
  for (const Slot& slot : slots_) {
    if (mprotect(memory_.get() + slot.offset + slot.tensor.bytes(), 1, access) != 0) lacks_memory();
  }
}

std::vector<Tensor> Buffers::run(Context& context, const Example& example) {
  std::vector<uint8_t> before(bytes_, fill_);
  Bindings inputs;
  Bindings outputs;
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Slot& slot = slots_[i];
    (i < input_count_ ? inputs : outputs).push_back({slot.name, slot.tensor});
    if (i < input_count_ && slot.tensor.bytes() > 0)
      std::memcpy(&before[slot.offset], example.inputs[i].tensor.address(), slot.tensor.bytes());
  }
  std::memcpy(memory_.get(), before.data(), bytes_);
  protect_next_pages(PROT_NONE);
  context.run_into(inputs, outputs);
  protect_next_pages(PROT_READ | PROT_WRITE);

  std::vector<Tensor> results;
  for (const Slot& slot : std::span(slots_).subspan(input_count_)) {
    std::memcpy(&before[slot.offset], memory_.get() + slot.offset, slot.tensor.bytes());
    results.emplace_back(TensorView(slot.tensor.dtype(), memory_.get() + slot.offset, slot.tensor.shape()),
                         memory_);
  }
  if (std::memcmp(before.data(), memory_.get(), bytes_) != 0)
    accuse_of_writing(std::mismatch(before.begin(), before.end(), memory_.get()).first - before.begin());
  for (const Slot& slot : slots_) {
    if (slot.tensor.descriptor() >= 0 && fcntl(slot.tensor.descriptor(), F_GETFD) < 0)
      throw Error(formatted("it has closed the caller's descriptor of {}", quote(slot.name)));
  }
  return results;
}

int64_t Buffers::count_leftovers() {
  int64_t count = 0;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error))
    count += std::filesystem::read_symlink(entry, error).string().find(kDescriptorName) != std::string::npos;
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);)
    count += line.find(formatted("memfd:{}", kDescriptorName)) != std::string::npos;
  return count;
}

}  // namespace marquet::cli::conformance
