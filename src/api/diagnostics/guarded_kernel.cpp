#include "api/diagnostics/guarded_kernel.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/os/cpu_access.hpp"
#include "base/os/shareable_memory.hpp"
#include "compile/select/routes.hpp"
#include "graph/convert.hpp"
#include "graph/names.hpp"

namespace marquet {
namespace {

using Bytes = std::vector<uint8_t>;

// Longer than a row of most tiles.
constexpr int64_t kGuardBytes = 2048;
// As floats, a huge number and a NaN. As bytes, they are far apart whether signed or not.
constexpr uint8_t kFirstFill = 0x7b;
constexpr uint8_t kSecondFill = 0xff;

int64_t round_up(int64_t bytes, int64_t multiple) { return (bytes + multiple - 1) / multiple * multiple; }

// The ways in which the host reaches a buffer.
enum class Route : uint8_t { kPointer, kMap, kTransfer };

std::vector<Route> routes_to(const MemoryKind& kind) {
  if (kind.traits.addressable) return {Route::kPointer};
  std::vector<Route> routes;
  if (kind.traits.transfers) routes.push_back(Route::kTransfer);
  if (kind.traits.mappable) routes.push_back(Route::kMap);
  return routes;
}

void move_bytes(MemoryKind& kind, Route route, Address address, std::span<uint8_t> bytes, Access access) {
  const bool writes = access == Access::kWrite;
  if (route == Route::kTransfer) {
    return writes ? kind.upload(address, bytes.data(), std::ssize(bytes))
                  : kind.download(bytes.data(), address, std::ssize(bytes));
  }
  void* there = route == Route::kMap ? kind.map(address, std::ssize(bytes), access)
                                     : static_cast<std::byte*>(address.buffer) + address.offset;
  std::memcpy(writes ? there : bytes.data(), writes ? bytes.data() : there, bytes.size());
  if (route == Route::kMap) kind.unmap(address, there);
}

// Moves parts of a buffer each way, and looks at the bytes beside them.
void try_memory(MemoryKind& kind) {
  const int64_t start = 3 * kind.traits.view_alignment;
  constexpr int64_t kPartBytes = 37;
  Bytes whole(2 * start + kPartBytes + kGuardBytes);
  const std::shared_ptr<void> buffer = kind.allocate(std::ssize(whole));
  for (const Route route : routes_to(kind)) {
    const auto expect = [&](bool holds, const char* fault) {
      if (holds) return;
      fail(Fault::kBackend, "memory kind {} {}, through {}", Quoted{kind.traits.id}, fault,
           route == Route::kMap ? "map and unmap" : "upload and download");
    };
    for (size_t i = 0; i < whole.size(); ++i) whole[i] = static_cast<uint8_t>(i % kFirstFill);
    move_bytes(kind, route, {buffer.get(), 0}, whole, Access::kWrite);
    const std::span<uint8_t> part = std::span(whole).subspan(start, kPartBytes);
    Bytes read(whole.size(), kSecondFill);
    move_bytes(kind, route, {buffer.get(), start}, std::span(read).first(kPartBytes), Access::kRead);
    expect(std::equal(part.begin(), part.end(), read.begin()), "gives back other bytes than it was given");
    expect(read[kPartBytes] == kSecondFill, "gives back more bytes than were asked for");

    std::ranges::fill(read, kSecondFill);
    std::ranges::fill(part, kFirstFill);
    std::ranges::copy(part, read.begin());
    if (route == Route::kMap) {
      void* mapped = kind.map({buffer.get(), start}, kPartBytes + 1, Access::kWrite);
      std::memcpy(mapped, part.data(), part.size());
      kind.unmap({buffer.get(), start}, mapped);
    } else {
      move_bytes(kind, route, {buffer.get(), start}, std::span(read).first(kPartBytes), Access::kWrite);
    }
    move_bytes(kind, route, {buffer.get(), 0}, read, Access::kRead);
    expect(read == whole, "doesn't write just the part of a buffer that it is told to");
  }
}

// A buffer of the kind's that the host can fill and read: its own memory, or else a descriptor that it
// imports.
class WholeBuffer {
 public:
  static bool suits(const MemoryKind::Traits& traits) {
    return is_reachable(traits) || (traits.import_sources & kDescriptor) != 0;
  }

  WholeBuffer(MemoryKind& kind, int64_t bytes) : kind_(kind) {
    if (is_reachable(kind.traits)) {
      buffer_ = kind.allocate(bytes);
      return;
    }
    const auto close_it = [](const int* descriptor) { close(*descriptor); };
    const int opened = open_shareable_memory(bytes);
    const std::unique_ptr<const int, decltype(close_it)> closed(&opened, close_it);
    shared_ = Tensor::from_descriptor(opened, DType::kUint8, {bytes});
    buffer_ = kind.import_buffer({.source = kDescriptor, .descriptor = shared_.descriptor(), .bytes = bytes});
  }

  void* handle() const { return buffer_.get(); }

  void move(std::span<uint8_t> bytes, Access access) const {
    if (!shared_.has_value()) return move_bytes(kind_, routes_to(kind_)[0], {handle(), 0}, bytes, access);
    if (access == Access::kRead) kind_.publish({handle(), 0}, std::ssize(bytes));
    {
      const CpuAccess bracket(shared_.descriptor(), access == Access::kWrite);
      move_bytes(*host_memory(), Route::kPointer, {shared_.address(), 0}, bytes, access);
    }
    if (access == Access::kWrite) kind_.refresh({handle(), 0}, std::ssize(bytes));
  }

 private:
  MemoryKind& kind_;
  Tensor shared_;
  std::shared_ptr<void> buffer_;
};

// An operand, or the scratch as a list of bytes.
struct Area {
  std::string name;
  TensorType type;
  ConstantPtr constant{};
  bool is_temporary = false;
  int64_t padding = 0;
  bool owns_gaps = false;
  // From bind() on.
  Dims strides{};
  int64_t offset = 0;
  int64_t extent = 0;

  int64_t element() const { return dtype_size(type.dtype); }
};

// Numbers that suit any operator: floats are positive, and plain integers, which may be indices, are 0.
Bytes made_up_elements(const Area& area, uint32_t seed) {
  const TensorType& type = area.type;
  Bytes elements(type.bytes());
  if (area.constant) {
    ConstantReader(*area.constant).read(0, type.count(), elements.data());
  } else if (is_float(type.dtype) || type.quantization) {
    const double low = type.quantization ? static_cast<double>(lowest_of(type.dtype)) : 0.25;
    const double high = type.quantization ? static_cast<double>(highest_of(type.dtype)) : 1;
    std::vector<float> numbers(type.count());
    for (float& number : numbers) {
      seed = seed * 1664525 + 1013904223;
      number = static_cast<float>(low + (high - low) * 0x1p-32 * seed);
    }
    convert(DType::kFloat32, numbers.data(), type.dtype, elements.data(), type.count());
  }
  return elements;
}

// What the buffer holds before a try, apart from the inputs.
struct Fills {
  uint8_t around = kFirstFill;
  uint8_t outputs = kFirstFill;
  uint8_t scratch = kFirstFill;
};

class GuardedKernel final : public Kernel {
 public:
  GuardedKernel(Step& step, std::vector<Area> areas, MemoryKindPtr kind)
      : kernel_(std::move(step.kernel)),
        name_(step.kernel_name),
        input_count_(step.inputs.size()),
        areas_(std::move(areas)),
        kind_(std::move(kind)) {}

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    kernel_->bind(inputs, outputs);
    const int64_t guard = round_up(kGuardBytes, kind_->traits.alignment);
    bytes_ = guard;
    for (size_t i = 0; i < areas_.size(); ++i) {
      Area& area = areas_[i];
      area.strides = i < inputs.size() ? inputs[i] : is_scratch(i) ? Dims{1} : outputs[i - inputs.size()];
      int64_t extent = area.type.count() == 0 ? 0 : extent_of(area.type.shape, area.strides);
      for (int axis = 0; area.owns_gaps && axis < area.type.rank(); ++axis)
        extent = std::max(extent, area.type.shape[axis] * area.strides[axis]);
      area.offset = bytes_;
      area.extent = extent * area.element();
      bytes_ += round_up(area.extent + area.padding, kind_->traits.alignment) + guard;
    }
  }

  void run(const Frame& frame) const override {
    if (runs_.fetch_add(1) == 1) try_out(frame);
    kernel_->run(frame);
  }

 private:
  bool is_scratch(size_t index) const { return index + 1 == areas_.size(); }

  template <class... Args>
  [[noreturn]] void accuse(Format<Args...> format, const Args&... args) const {
    fail(Fault::kBackend, "between guard bytes, kernel {} {}", Quoted{name_}, formatted(format, args...));
  }

  static void scatter(const Area& area, const Bytes& elements, Bytes& image) {
    if (elements.empty()) return;
    copy_strided(area.type.shape, area.element(), elements.data(), row_major_strides(area.type.shape),
                 image.data() + area.offset, area.strides);
  }

  static Bytes gather(const Area& area, const Bytes& image) {
    Bytes elements(area.type.bytes());
    if (elements.empty()) return elements;
    copy_strided(area.type.shape, area.element(), image.data() + area.offset, area.strides, elements.data(),
                 row_major_strides(area.type.shape));
    return elements;
  }

  [[noreturn]] void accuse_of_writing(int64_t at) const {
    const auto distance = [&](const Area& area) {
      return std::max(area.offset - at, at - (area.offset + area.extent - 1));
    };
    const bool has_scratch = areas_.back().extent > 0;
    const Area& nearest =
        *std::ranges::min_element(areas_.begin(), areas_.end() - !has_scratch, {}, distance);
    if (at < nearest.offset)
      accuse("writes before the start of {}, at byte {}", nearest.name, at - nearest.offset);
    if (distance(nearest) > 0)
      accuse("writes past the end of {}, at byte {} of {}", nearest.name, at - nearest.offset,
             nearest.extent);
    if (&nearest < &areas_[input_count_]) accuse("writes to {}", nearest.name);
    accuse("writes between the elements of {}, at byte {}", nearest.name, at - nearest.offset);
  }

  // Gives the outputs' elements. Temporaries are left out, since a backend need not fill its own.
  Bytes attempt(const Frame& frame, const WholeBuffer& buffer, const std::vector<Bytes>& inputs,
                Fills fills) const {
    Bytes before(bytes_, fills.around);
    std::vector<Location> locations;
    locations.reserve(areas_.size());
    for (size_t i = 0; i < areas_.size(); ++i) {
      const Area& area = areas_[i];
      const uint8_t fill = is_scratch(i) ? fills.scratch : fills.outputs;
      scatter(area, i < input_count_ ? inputs[i] : Bytes(area.type.bytes(), fill), before);
      locations.push_back({.offset = area.offset});
    }
    buffer.move(before, Access::kWrite);
    void* const handle = buffer.handle();
    Frame own = frame;
    own.slots = &handle;
    own.operands = locations.data();
    try {
      kernel_->run(own);
    } catch (...) {
      if (frame.queue != nullptr) frame.queue->wait();
      throw;
    }
    if (frame.queue != nullptr) frame.queue->wait();
    Bytes after(bytes_);
    buffer.move(after, Access::kRead);

    // With the changes that are allowed, `before` must become `after`.
    Bytes results;
    for (const Area& area : std::span(areas_).subspan(input_count_)) {
      const Bytes elements = gather(area, after);
      scatter(area, elements, before);
      const int64_t free = area.offset + (area.owns_gaps ? 0 : area.extent);
      std::copy(after.begin() + free, after.begin() + area.offset + area.extent + area.padding,
                before.begin() + free);
      if (!area.is_temporary) results.insert(results.end(), elements.begin(), elements.end());
    }
    if (before != after) accuse_of_writing(std::ranges::mismatch(before, after).in1 - before.begin());
    return results;
  }

  void try_out(const Frame& frame) const {
    if (frame.queue != nullptr) frame.queue->wait();
    if (is_reachable(kind_->traits) && !kind_->traits.addressable) try_memory(*kind_);
    std::vector<Bytes> inputs;
    inputs.reserve(input_count_);
    for (size_t i = 0; i < input_count_; ++i) inputs.push_back(made_up_elements(areas_[i], i));
    const WholeBuffer buffer(*kind_, bytes_);
    const Bytes first = attempt(frame, buffer, inputs, {});
    const auto differs = [&](Fills fills) { return attempt(frame, buffer, inputs, fills) != first; };
    if (!differs({.around = kSecondFill, .outputs = kSecondFill, .scratch = kSecondFill})) return;
    // A kernel may add in an order that varies, and then only a comparison with a tolerance can judge it.
    constexpr int kRepeats = 3;
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      if (differs({})) return;
    }
    if (differs({.outputs = kSecondFill})) accuse("leaves part of an output unwritten, or reads it first");
    if (differs({.scratch = kSecondFill})) accuse("gives results that depend on what its scratch held");
    if (differs({.around = kSecondFill})) accuse("gives results that depend on bytes outside its inputs");
  }

  std::unique_ptr<Kernel> kernel_;
  std::string name_;
  size_t input_count_;
  std::vector<Area> areas_;  // Inputs, outputs, then the scratch.
  MemoryKindPtr kind_;
  int64_t bytes_ = 0;
  mutable std::atomic<int64_t> runs_{0};
};

}  // namespace

void guard_kernel(Step& step, const Selection& selection, BackendId backend, const Compiler& compiler) {
  const std::vector<KindId>& kinds = compiler.kinds_of[backend];
  const auto reached =
      std::ranges::find_if(kinds, [&](KindId id) { return WholeBuffer::suits(compiler.traits(id)); });
  if (reached == kinds.end()) return;
  const MemoryKindPtr& kind = compiler.kinds[*reached];
  const Graph& graph = selection.graph;
  int64_t padding = 0;
  for (const NodeId id : step.nodes) padding = std::max(padding, kind->padding(graph, graph.nodes[id]));

  std::vector<Area> areas;
  for (const std::vector<Operand>* side : {&step.inputs, &step.outputs}) {
    for (const Operand& operand : *side) {
      areas.push_back({.name = formatted("{} {}", side == &step.inputs ? "input" : "output",
                                         Quoted{name_of(graph, operand.value)}),
                       .type = graph.type(operand.value),
                       .constant = graph.values[operand.value].constant,
                       .is_temporary = selection.is_temporary(operand.value),
                       .padding = std::max<int64_t>(padding, operand.padding),
                       .owns_gaps = !operand.stride_multiples.empty()});
    }
  }
  areas.push_back(
      {.name = "its scratch", .type = TensorType(DType::kUint8, {step.scratch_bytes}), .is_temporary = true});
  step.kernel = std::make_unique<GuardedKernel>(step, std::move(areas), kind);
}

}  // namespace marquet
