// A plugin's memory kind.

#include "backend_api/breach.hpp"
#include "backend_api/kind_details.hpp"
#include "backends/plugin_host/description.hpp"
#include "backends/plugin_host/parts.hpp"

namespace marquet::plugin {
namespace {

static_assert(uint32_t{MARQUET_SOURCE_HOST_POINTER} == kHostPointer &&
              uint32_t{MARQUET_SOURCE_DESCRIPTOR} == kDescriptor);

constexpr int64_t kMostAlignment = 1 << 21;
constexpr int64_t kMostKindPadding = 1 << 20;

marquet_address plain(Address address) { return {address.buffer, address.offset}; }

bool has_device(const marquet_memory_kind& kind) { return kind.device != nullptr && kind.device[0] != 0; }

// Instances that hand over the very same manager can't even tell whose buffer is whose.
std::string device_of(const marquet_memory_kind& kind) {
  if (has_device(kind)) return formatted("device {}", kind.device);
  return formatted("manager {} {}", reinterpret_cast<uintptr_t>(kind.self),
                   reinterpret_cast<uintptr_t>(kind.allocate));
}

MemoryKind::Traits traits_of(const marquet_memory_kind& kind) {
  const std::string subject = formatted("memory kind {}", Quoted{kind.id});
  MemoryKind::Traits traits{
      .id = kind.id,
      .alignment = kind.alignment == 0 ? 64 : kind.alignment,
      .view_alignment = kind.view_alignment == 0 ? 1 : kind.view_alignment,
      .addressable = (kind.flags & MARQUET_MEMORY_ADDRESSABLE) != 0,
      .views = (kind.flags & MARQUET_MEMORY_VIEWS) != 0,
      .in_place = (kind.flags & MARQUET_MEMORY_IN_PLACE) != 0,
      .mappable = kind.map != nullptr,
      .transfers = kind.upload != nullptr,
      .export_sources = kind.export_sources,
      .import_sources = kind.import_sources,
      .import_barred_at_boundary = (kind.flags & MARQUET_MEMORY_IMPORT_BARRED_AT_BOUNDARY) != 0,
      .device = device_of(kind)};
  expect(is_power_of_two(traits.alignment) && traits.alignment <= kMostAlignment,
         "{} has alignment {}, not a power of two up to {}", subject, traits.alignment, kMostAlignment);
  expect(is_power_of_two(traits.view_alignment) && traits.view_alignment <= traits.alignment,
         "{} has view_alignment {}, not a power of two up to its alignment", subject, traits.view_alignment);
  expect(kind.allocate != nullptr && kind.release != nullptr, "{} needs allocate and release", subject);
  expect((kind.map == nullptr) == (kind.unmap == nullptr), "{} needs both map and unmap, or neither",
         subject);
  expect((kind.upload == nullptr) == (kind.download == nullptr),
         "{} needs both upload and download, or neither", subject);
  expect(kind.export_sources == 0 || kind.export_buffer != nullptr,
         "{} has export_sources, but no export_buffer", subject);
  expect(kind.import_sources == 0 || kind.import_buffer != nullptr,
         "{} has import_sources, but no import_buffer", subject);
  return traits;
}

class PluginMemory final : public MemoryKind, public KindDetails {
 public:
  PluginMemory(InstancePtr instance, const marquet_memory_kind& kind)
      : MemoryKind(traits_of(kind)), instance_(std::move(instance)), kind_(kind) {}

  std::shared_ptr<void> allocate(int64_t bytes) override {
    void* buffer = nullptr;
    instance_->check(kind_.allocate(kind_.self, bytes, &buffer));
    std::shared_ptr<void> owned = own(buffer, "allocate");
    demand(!traits.addressable || reinterpret_cast<uintptr_t>(buffer) % traits.alignment == 0, "allocate",
           "a misaligned buffer");
    return owned;
  }

  int64_t padding(const Graph& graph, const Node& node) const override {
    if (kind_.padding == nullptr) return 0;
    const int64_t bytes = kind_.padding(kind_.self, Description(graph, instance_->table).node(node));
    demand(bytes >= 0 && bytes <= kMostKindPadding, "padding", "a size that is negative or over 1 MiB");
    return bytes;
  }

  void* map(Address address, int64_t bytes, Access access) override {
    void* mapped = nullptr;
    instance_->check(kind_.map(kind_.self, plain(address), bytes, access == Access::kWrite, &mapped));
    demand(mapped != nullptr, "map", "NULL");
    return mapped;
  }
  void unmap(Address address, void* mapped) override {
    instance_->check(kind_.unmap(kind_.self, plain(address), mapped));
  }
  void upload(Address to, const void* from, int64_t bytes) override {
    instance_->check(kind_.upload(kind_.self, plain(to), from, bytes));
  }
  void download(void* to, Address from, int64_t bytes) override {
    instance_->check(kind_.download(kind_.self, to, plain(from), bytes));
  }

  SharedMemory export_buffer(void* buffer, int64_t bytes, uint32_t source) override {
    marquet_shared_memory memory{sizeof memory, source, -1, 0, nullptr, bytes, 0};
    check_sharing(kind_.export_buffer(kind_.self, buffer, &memory));
    demand(source != kHostPointer || memory.pointer != nullptr, "export_buffer", "no pointer");
    demand(source != kDescriptor || (memory.descriptor >= 0 && memory.offset >= 0), "export_buffer",
           "no descriptor");
    return {source, memory.pointer, memory.descriptor, memory.offset, bytes};
  }

  std::shared_ptr<void> import_buffer(const SharedMemory& given) override {
    const marquet_shared_memory memory{sizeof memory, given.source, given.descriptor, given.offset,
                                       given.pointer, given.bytes,  given.read_only};
    void* buffer = nullptr;
    check_sharing(kind_.import_buffer(kind_.self, &memory, &buffer));
    return own(buffer, "import_buffer");
  }

  void publish(Address address, int64_t bytes) override {
    if (kind_.publish != nullptr) instance_->check(kind_.publish(kind_.self, plain(address), bytes));
  }
  void refresh(Address address, int64_t bytes) override {
    if (kind_.refresh != nullptr) instance_->check(kind_.refresh(kind_.self, plain(address), bytes));
  }

  bool is_coherent() const override { return kind_.publish == nullptr && kind_.refresh == nullptr; }
  bool names_device() const override { return has_device(kind_); }

 private:
  // The host copies what can't be shared, so this is no reason to give the backend up.
  void check_sharing(marquet_error* error) const {
    if (error == nullptr) return;
    const Failure failure = take(error);
    fail(failure.fault, "backend {}: {}", instance_->name, failure.message);
  }

  void demand(bool condition, const char* function, const char* result) const {
    if (condition) return;
    throw Breach(formatted("backend {}: {} of memory kind {} gave {}", instance_->name, function,
                           Quoted{traits.id}, result));
  }

  std::shared_ptr<void> own(void* buffer, const char* function) const {
    demand(buffer != nullptr, function, "NULL");
    return {buffer, [alive = instance_, release = kind_.release, self = kind_.self](void* ended) {
              release(self, ended);
            }};
  }

  InstancePtr instance_;
  marquet_memory_kind kind_;
};

}  // namespace

MemoryKindPtr adapt_memory_kind(const InstancePtr& instance, const marquet_memory_kind* given) {
  const marquet_memory_kind kind = read_tagged(given, "a memory kind");
  expect(kind.id != nullptr && kind.id[0] != 0, "a memory kind has no id");
  if (host_memory()->traits.id == kind.id) return host_memory();
  return std::make_shared<PluginMemory>(instance, kind);
}

}  // namespace marquet::plugin
