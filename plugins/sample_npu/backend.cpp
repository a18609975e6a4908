// A backend for an int8 NPU, which docs/writing-a-backend.md walks through. Copy this folder to start your
// own.

#include "compiler.hpp"

namespace sample_npu {
namespace {

driver::Buffer& buffer_of(kit::Address address) { return kit::buffer_of<driver::Buffer>(address); }
driver::Place place_of(kit::Address address) {
  return {.buffer = static_cast<driver::Buffer*>(address.buffer), .offset = address.offset};
}

class Memory : public kit::MemoryKind {
 public:
  Memory()
      : MemoryKind({.id = "sample_npu",
                    .flags = MARQUET_MEMORY_VIEWS,
                    .alignment = driver::kLanes,
                    .maps = true,
                    .export_sources = MARQUET_SOURCE_DESCRIPTOR,
                    .import_sources = MARQUET_SOURCE_DESCRIPTOR,
                    .coherent = false,
                    .device = "simulator"}) {}

  void* allocate(int64_t bytes) override try {
    return new driver::Buffer(bytes);
  } catch (const std::bad_alloc&) {
    kit::fail(kit::kDeviceFull, "the device has no room for {} bytes", bytes);
  }
  void release(void* buffer) noexcept override { delete static_cast<driver::Buffer*>(buffer); }

  void* map(kit::Address address, int64_t bytes, bool writing) override {
    return buffer_of(address).access(address.offset, bytes, writing);
  }
  void unmap(kit::Address /*address*/, void* /*mapped*/) override {}

  void* import_buffer(const marquet_shared_memory& memory) override {
    return new driver::Buffer(memory.descriptor, memory.offset, memory.bytes);
  }
  void export_buffer(void* buffer, marquet_shared_memory& memory) override {
    memory.descriptor = static_cast<driver::Buffer*>(buffer)->share();
    memory.offset = 0;
  }
  void publish(kit::Address address, int64_t bytes) override {
    buffer_of(address).flush(address.offset, bytes);
  }
  void refresh(kit::Address address, int64_t bytes) override {
    buffer_of(address).invalidate(address.offset, bytes);
  }
};

struct Queue : kit::Queue {
  explicit Queue(int64_t latency) : stream(latency) {}
  void wait() override { stream.finish(); }

  driver::Stream stream;
};

// A whole partition. All that belongs to one run is in the job, since many may be in flight.
class Network : public kit::Kernel {
 public:
  Network(driver::Program program, std::vector<kit::Address> weights)
      : program_(std::move(program)), weights_(std::move(weights)) {}

  void run(const kit::Frame& frame) const override {
    std::vector<driver::Place> slots;
    for (const kit::Address input : frame.inputs) slots.push_back(place_of(input));
    for (const kit::Address output : frame.outputs) slots.push_back(place_of(output));
    slots.push_back(place_of(frame.scratch));
    for (const kit::Address packed : weights_) slots.push_back(place_of(packed));
    if (!frame.queue<Queue>().stream.submit(program_, std::move(slots)))
      kit::fail(kit::kDeviceFailed,
                "the device's queue belongs to the process that this one was forked from");
  }

 private:
  driver::Program program_;
  std::vector<kit::Address> weights_;
};

class Npu : public kit::Backend {
 public:
  static constexpr const char* kName = "sample_npu";
  // The microseconds that the simulated device adds to each job.
  static constexpr const char* kOptions[] = {"latency_us"};

  explicit Npu(const kit::Settings& settings)
      : cache_(settings.cache()), latency_(settings.count("latency_us").value_or(0)) {}

  std::vector<const kit::MemoryKind*> memory_kinds() const override { return {&memory_}; }
  std::unique_ptr<kit::Queue> create_queue() override { return std::make_unique<Queue>(latency_); }
  void supports(kit::Node node) const override { check(node); }

  void lower(kit::Lowering& lowering) override {
    const Partition partition(lowering);
    bool admitted = true;
    for (const kit::Node node : partition.nodes)
      admitted &= lowering.attempt(node, [&] { partition.admit(node); });
    if (!admitted) return;

    const std::string key = lowering.fingerprint() + driver::kVersion;
    const std::string saved = cache_.read_or_make(key, [&] { return partition.compile().save(); });
    driver::Program program = driver::Program::load(saved);

    std::vector<kit::Address> packed;
    for (const Weights& weights : partition.weights) {
      const kit::Packing packing{.constants = {weights.value},
                                 .tag = kit::message("filters on axis {}", weights.filter_axis)};
      const auto fill = [&](void* bytes) { weights.pack(static_cast<int8_t*>(bytes)); };
      packed.push_back(lowering.packed_bytes(packing, weights.value.count(), fill));
    }

    kit::Step step{.name = "npu_program", .nodes = partition.nodes, .scratch_bytes = program.scratch_bytes};
    for (const kit::Value value : partition.inputs) step.inputs.push_back(partition.operand(value));
    for (const kit::Value value : partition.outputs) step.outputs.push_back(partition.operand(value));
    lowering.add(step, std::make_unique<Network>(std::move(program), std::move(packed)));
  }

 private:
  Memory memory_;
  kit::Cache cache_;
  int64_t latency_;
};

}  // namespace
}  // namespace sample_npu

const marquet_plugin* marquet_plugin_entry(const marquet_host* host) {
  return marquet::kit::plugin<sample_npu::Npu>(host);
}
