#include "mock_backend.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/op.hpp"

namespace marquet::testing {
namespace {

constexpr int64_t kPadding = 16;
// No test value has this pattern, so the bytes of a mapping that still hold it were not written.
constexpr uint32_t kUntouched = 0x7fc12345;

struct Buffer {
  Buffer(void* first, int64_t size, std::shared_ptr<const void> memory)
      : data(static_cast<std::byte*>(first)), bytes(size), owner(std::move(memory)), queued(size / 4 + 1) {}

  std::byte* data;
  int64_t bytes;
  std::shared_ptr<const void> owner;
  std::vector<Count> queued;  // Per element, the queued steps that use it.
  Tensor exported;            // For a descriptor.
  // What other kinds see, if that is not `data`, and whether this kind is the one that writes.
  std::byte* shared = nullptr;
  std::vector<std::byte> second_copy;
  Count writes;
};

struct Mapping {
  std::span<const std::byte> bytes;
  bool writes;
};
thread_local std::vector<Mapping> mappings;

bool lies_within(const void* pointer, std::span<const std::byte> range) {
  return std::less_equal<const void*>()(range.data(), pointer) &&
         std::less<const void*>()(pointer, range.data() + range.size());
}

class MockKind final : public MemoryKind {
 public:
  MockKind(Traits given, std::shared_ptr<Meter> meter, std::string padded_op, MockDriver driver)
      : MemoryKind(std::move(given)),
        meter_(std::move(meter)),
        padded_op_(std::move(padded_op)),
        driver_(std::move(driver)) {}

  static std::byte* at(Address address, int64_t bytes) {
    const auto* buffer = static_cast<const Buffer*>(address.buffer);
    EXPECT_TRUE(address.offset >= 0 && address.offset + bytes <= buffer->bytes);
    return buffer->data + address.offset;
  }

  static void note_write(Address address) { static_cast<Buffer*>(address.buffer)->writes += 1; }

  // For the kind's own calls.
  static std::byte* quiet_at(Address address, int64_t bytes) {
    const auto first = static_cast<const Buffer*>(address.buffer)->queued.begin() + address.offset / 4;
    EXPECT_TRUE(std::all_of(first, first + bytes / 4, [](const Count& steps) { return steps == 0; }));
    return at(address, bytes);
  }

  std::shared_ptr<void> allocate(int64_t bytes) override {
    const Tensor exported = (traits.export_sources & kDescriptor) != 0 ? in_a_descriptor(bytes) : Tensor();
    std::shared_ptr<void> memory =
        exported.has_value() ? std::shared_ptr<void>(std::make_shared<Tensor>(exported), exported.address())
                             : allocate_aligned(bytes);
    std::memset(memory.get(), 0xff, bytes);
    if (traits.addressable) return memory;
    meter_->buffers += 1;
    Buffer* made = buffer_on(memory.get(), bytes, memory).release();
    made->exported = driver_.exports_read_only ? read_only(exported) : exported;
    return {made, [meter = meter_](Buffer* buffer) {
              delete buffer;
              meter->buffers += -1;
            }};
  }

  int64_t padding(const Graph& /*graph*/, const Node& node) const override {
    return node.op_name() == padded_op_ ? kPadding : 0;
  }

  void* map(Address address, int64_t bytes, Access access) override {
    EXPECT_TRUE(traits.mappable);
    auto* shadow = new uint32_t[bytes / 4];
    std::fill_n(shadow, bytes / 4, kUntouched);
    const std::byte* stored = quiet_at(address, bytes);
    if (access == Access::kRead) std::memcpy(shadow, stored, bytes);
    mappings.push_back({std::span(reinterpret_cast<std::byte*>(shadow), bytes), access == Access::kWrite});
    return shadow;
  }

  void unmap(Address address, void* mapped) override {
    const auto bytes = static_cast<int64_t>(mappings.back().bytes.size());
    EXPECT_EQ(mappings.back().bytes.data(), mapped);
    const auto* shadow = static_cast<uint32_t*>(mapped);
    for (int64_t i = 0; mappings.back().writes && i < bytes / 4; ++i) {
      if (shadow[i] == kUntouched) continue;
      note_write(address);
      std::memcpy(at(address, bytes) + 4 * i, &shadow[i], 4);
      meter_->moved_bytes += 4;
    }
    mappings.pop_back();
    delete[] shadow;
  }

  void upload(Address to, const void* from, int64_t bytes) override {
    EXPECT_TRUE(traits.transfers);
    meter_->transfers += 1;
    note_write(to);
    std::memcpy(quiet_at(to, bytes), from, bytes);
    // Bytes that come from a mapping by way of other memory have been staged.
    meter_->moved_bytes += !mappings.empty() && !is_mapped(from) ? 2 * bytes : bytes;
  }

  void download(void* to, Address from, int64_t bytes) override {
    EXPECT_TRUE(traits.transfers);
    meter_->transfers += 1;
    std::memcpy(to, quiet_at(from, bytes), bytes);
    if (!is_mapped(to)) meter_->moved_bytes += bytes;
  }

  SharedMemory export_buffer(void* buffer, int64_t bytes, uint32_t source) override {
    EXPECT_NE(traits.export_sources & source, 0);
    const Buffer& own = *static_cast<const Buffer*>(buffer);
    const SharedMemory memory{.source = source,
                              .pointer = source == kDescriptor ? nullptr
                                         : own.shared          ? own.shared
                                                               : at({buffer, 0}, bytes),
                              .descriptor = source == kDescriptor ? own.exported.descriptor() : -1,
                              .bytes = bytes};
    if (driver_.on_share) driver_.on_share(memory);
    return memory;
  }

  std::shared_ptr<void> import_buffer(const SharedMemory& memory) override {
    EXPECT_NE(traits.import_sources & memory.source, 0);
    if (driver_.on_share) driver_.on_share(memory);
    meter_->imports += 1;
    if (memory.source != kDescriptor) {
      EXPECT_EQ(reinterpret_cast<uintptr_t>(memory.pointer) % traits.alignment, 0);
      return buffer_on(memory.pointer, memory.bytes, nullptr);
    }
    meter_->descriptor_imports += 1;
    const auto mapping = std::make_shared<Tensor>(
        Tensor::from_descriptor(memory.descriptor, DType::kUint8, {memory.bytes}, memory.offset));
    return buffer_on(mapping->address(), memory.bytes, mapping);
  }

  void publish(Address address, int64_t bytes) override {
    if (traits.addressable) return;
    const Buffer& buffer = *static_cast<const Buffer*>(address.buffer);
    const std::byte* own = quiet_at(address, bytes);
    if (buffer.shared && buffer.writes > 0) std::memcpy(buffer.shared + address.offset, own, bytes);
  }

  void refresh(Address address, int64_t bytes) override {
    if (traits.addressable) return;
    const Buffer& buffer = *static_cast<const Buffer*>(address.buffer);
    std::byte* own = quiet_at(address, bytes);
    if (buffer.shared && buffer.writes == 0) std::memcpy(own, buffer.shared + address.offset, bytes);
  }

 private:
  std::unique_ptr<Buffer> buffer_on(void* first, int64_t bytes, std::shared_ptr<const void> owner) const {
    auto buffer = std::make_unique<Buffer>(first, bytes, std::move(owner));
    if (driver_.is_coherent) return buffer;
    buffer->second_copy.resize(bytes, std::byte{0xff});
    buffer->shared = std::exchange(buffer->data, buffer->second_copy.data());
    return buffer;
  }

  static Tensor adopted(int descriptor, int64_t bytes) {
    Tensor tensor = Tensor::from_descriptor(descriptor, DType::kUint8, {bytes});
    close(descriptor);
    return tensor;
  }

  static Tensor in_a_descriptor(int64_t bytes) {
    const int descriptor = memfd_create("mock", 0);
    EXPECT_EQ(ftruncate(descriptor, bytes), 0);
    return adopted(descriptor, bytes);
  }

  static Tensor read_only(const Tensor& tensor) {
    return adopted(open(formatted("/proc/self/fd/{}", tensor.descriptor()).c_str(), O_RDONLY),
                   tensor.bytes());
  }

  static bool is_mapped(const void* pointer) {
    return std::any_of(mappings.begin(), mappings.end(),
                       [&](const Mapping& mapping) { return lies_within(pointer, mapping.bytes); });
  }

  std::shared_ptr<Meter> meter_;
  std::string padded_op_;
  MockDriver driver_;
};

class MockQueue final : public Queue {
 public:
  MockQueue(Meter& meter, std::function<void()> on_wait) : meter_(meter), on_wait_(std::move(on_wait)) {}

  void push(std::function<void()> work) {
    work_.push_back(std::move(work));
    meter_.queued += 1;
  }

  void wait() override {
    if (on_wait_) on_wait_();
    for (const auto& work : work_) work();
    meter_.queued += -std::ssize(work_);
    work_.clear();
  }

 private:
  Meter& meter_;
  std::function<void()> on_wait_;
  std::vector<std::function<void()>> work_;
};

Order order_for(const MockSpec& spec, const Shape& shape) {
  return spec.channels_last ? Order::channels_last(static_cast<int>(shape.size())) : Order();
}

// Where the elements are that a step may touch in an operand's gaps. It checks the strides on the way.
std::vector<int64_t> gap_offsets(const MockSpec& spec, const Shape& shape, const Dims& strides) {
  std::vector<int64_t> gaps;
  int64_t packed = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    const int axis = order_for(spec, shape)[place];
    const int64_t multiple = spec.stride_multiples[place];
    for (; packed % multiple != 0; ++packed) gaps.push_back(packed);
    const bool is_free = (spec.strided >> axis & 1) != 0 && shape[axis] > 1;
    EXPECT_TRUE(is_free ? strides[axis] >= packed && strides[axis] % multiple == 0 : strides[axis] == packed);
    const size_t inner = gaps.size();
    for (size_t i = 0; i < inner * (shape[axis] - 1); ++i) gaps.push_back(gaps[i] + strides[axis]);
    packed = strides[axis] * shape[axis];
  }
  return gaps;
}

// Computes one output from one or two inputs, element by element.
class MockKernel final : public Kernel {
 public:
  using Function = float (*)(float, float);

  MockKernel(const MockSpec& spec, Meter& meter, Shape shape, Function function)
      : spec_(spec), meter_(meter), shape_(std::move(shape)), function_(function) {}

  std::vector<Dims> strides;
  std::string node_name;
  bool copies = false;
  bool pads = false;

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    strides.assign(inputs.begin(), inputs.end());
    strides.push_back(outputs[0]);
    for (const Dims& given : strides) {
      if (spec_.stride_multiples.empty()) {
        EXPECT_TRUE(strides_fit(shape_, given, order_for(spec_, shape_), spec_.strided));
      } else {
        gaps_.push_back(gap_offsets(spec_, shape_, given));
      }
    }
  }

  void run(const Frame& frame) const override {
    if (spec_.on_step) spec_.on_step(node_name);
    std::vector<float*> operands;
    for (int i = 0; i < std::ssize(strides); ++i) {
      const bool is_output = i + 1 == std::ssize(strides);
      int64_t bytes = copies && !is_output ? 4 : 4 * extent_of(shape_, strides[i]) + (pads ? kPadding : 0);
      if (!gaps_.empty() && !gaps_[i].empty()) bytes = std::max(bytes, 4 * (std::ranges::max(gaps_[i]) + 1));
      if (is_output && !has_pointers()) MockKind::note_write(frame.address(i));
      operands.push_back(has_pointers() ? frame.pointer<float>(i)
                                        : reinterpret_cast<float*>(MockKind::at(frame.address(i), bytes)));
    }
    if (!spec_.deferred) return compute(operands);
    std::vector<Count*> used = device_elements(frame);
    for (Count* element : used) *element += 1;
    static_cast<MockQueue*>(frame.queue)->push([this, operands, used = std::move(used)] {
      compute(operands);
      for (Count* element : used) *element += -1;
    });
  }

 private:
  bool has_pointers() const { return spec_.kinds.empty() || spec_.kinds[0]->traits.addressable; }

  std::vector<Count*> device_elements(const Frame& frame) const {
    std::vector<Count*> elements;
    for (int i = 0; i < std::ssize(strides) && !has_pointers(); ++i) {
      const auto [buffer, offset] = frame.address(i);
      Dims index(shape_.size());
      do {
        elements.push_back(
            &static_cast<Buffer*>(buffer)->queued.at(offset / 4 + offset_of(index, strides[i])));
      } while (next_index(index, shape_));
    }
    return elements;
  }

  void compute(const std::vector<float*>& operands) const {
    if (spec_.on_work) spec_.on_work(node_name);
    const size_t second = operands.size() - 2;
    meter_.in_place_steps +=
        !copies && (operands[0] == operands.back() || operands[second] == operands.back());
    meter_.moved_bytes += copies ? 4 * element_count(shape_) : 0;
    Dims index(shape_.size());
    do {
      operands.back()[offset_of(index, strides.back())] = function_(
          operands[0][offset_of(index, strides[0])], operands[second][offset_of(index, strides[second])]);
    } while (next_index(index, shape_));
    // The gaps of the inputs are read too, for a sanitizer to see.
    for (size_t i = 0; i < gaps_.size(); ++i) {
      for (const int64_t offset : gaps_[i]) {
        volatile float& gap = operands[i][offset];
        [[maybe_unused]] const float held = gap;
        if (i + 1 == gaps_.size()) gap = NAN;
      }
    }
    if (pads) std::memset(operands.back() + extent_of(shape_, strides.back()), 0xff, kPadding);
  }

  const MockSpec& spec_;
  Meter& meter_;
  Shape shape_;
  Function function_;
  std::vector<std::vector<int64_t>> gaps_;  // Per operand, with stride multiples.
};

MockKernel::Function function_for(std::string_view op) {
  if (op == "Neg") return [](float a, float) { return -a; };
  if (op == "Relu") return [](float a, float) { return std::max(a, 0.0F); };
  if (op == "Add") return [](float a, float b) { return a + b; };
  if (op == "Sub") return [](float a, float b) { return a - b; };
  return nullptr;
}

bool contains(const std::vector<std::string>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

class MockBackend final : public Backend {
 public:
  MockBackend(MockSpec spec, std::shared_ptr<Meter> meter)
      : spec_(std::move(spec)), meter_(std::move(meter)) {}

  std::string name() const override { return spec_.name; }
  std::vector<MemoryKindPtr> memory_kinds() const override { return spec_.kinds; }
  bool is_device() const override { return !spec_.is_host; }
  std::unique_ptr<Queue> make_queue() override {
    return spec_.deferred ? std::make_unique<MockQueue>(*meter_, spec_.on_wait) : nullptr;
  }

  std::string refusal(const Graph& /*graph*/, const Node& node) const override {
    const bool known = function_for(node.op_name()) || node.def->is(kWindows) || node.def->is(kReshapes);
    return known && !contains(spec_.refused_ops, node.op_name())
               ? ""
               : formatted("{} has no {}", spec_.name, node.op_name());
  }

  std::unique_ptr<Kernel> copy_kernel(const StridedCopy& copy) override {
    if (!spec_.has_copy_kernel) return nullptr;
    auto kernel = std::make_unique<MockKernel>(spec_, *meter_, Shape(copy.shape.begin(), copy.shape.end()),
                                               [](float a, float) { return a; });
    kernel->strides = {copy.from, copy.to};
    kernel->copies = true;
    return kernel;
  }

  void lower(Lowering& lowering) override {
    for (const NodeId id : lowering.nodes()) {
      if (contains(spec_.failed_nodes, lowering.node(id).name)) lowering.fail({&id, 1}, "it is too large");
    }
    for (const NodeId id : lowering.nodes()) {
      if (!lowering.is_open(id)) continue;
      if (function_for(lowering.node(id).op_name())) {
        add_step(lowering, id);
      } else {
        lowering.window(id);
      }
    }
  }

 private:
  void add_step(Lowering& lowering, NodeId id) const {
    const Node& node = lowering.node(id);
    const Shape& shape = lowering.type(node.outputs[0]).shape;
    Operand operand{.order = order_for(spec_, shape), .strided = spec_.strided};
    operand.stride_multiples.resize(spec_.stride_multiples.size());
    for (size_t place = 0; place < spec_.stride_multiples.size(); ++place)
      operand.stride_multiples[operand.order[place]] = spec_.stride_multiples[place];
    Step step{.nodes = {id}, .kernel_name = formatted("{}_{}", spec_.name, node.op_name())};
    MockKernel::Function function = function_for(node.op_name());
    const NodeId next = lowering.sole_consumer(node.outputs[0]);
    if (spec_.fuses_add_relu && node.op_name() == "Add" && next != kNone &&
        lowering.node(next).op == Op::kRelu) {
      function = [](float a, float b) { return std::max(a + b, 0.0F); };
      step.nodes.push_back(next);
      step.kernel_name += "Relu";
    }
    for (const ValueId input : node.inputs) {
      step.in_place.emplace_back(step.inputs.size(), 0);
      step.inputs.emplace_back(operand).value = input;
    }
    step.outputs.emplace_back(operand).value = lowering.node(step.nodes.back()).outputs[0];
    auto kernel = std::make_unique<MockKernel>(spec_, *meter_, shape, function);
    kernel->node_name = node.name;
    // A step can't tell which of its kinds an operand is in, so it pads only if all of them would.
    kernel->pads = !spec_.kinds.empty() &&
                   std::all_of(spec_.kinds.begin(), spec_.kinds.end(),
                               [&](const auto& kind) { return kind->padding(lowering.graph(), node) > 0; });
    step.kernel = std::move(kernel);
    lowering.add(std::move(step));
  }

  MockSpec spec_;
  std::shared_ptr<Meter> meter_;
};

}  // namespace

MemoryKindPtr mock_kind(MemoryKind::Traits traits, std::shared_ptr<Meter> meter, std::string padded_op,
                        MockDriver driver) {
  return std::make_shared<MockKind>(std::move(traits), std::move(meter), std::move(padded_op),
                                    std::move(driver));
}

ChosenBackend mock_backend(MockSpec spec, std::shared_ptr<Meter> meter) {
  std::string name = spec.name;
  return {std::move(name), std::make_shared<MockBackend>(std::move(spec), std::move(meter))};
}

}  // namespace marquet::testing
