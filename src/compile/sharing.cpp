#include "compile/sharing.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <optional>

#include "backend_api/breach.hpp"
#include "base/message.hpp"
#include "base/os/locks.hpp"
#include "base/os/shareable_memory.hpp"
#include "base/scratch.hpp"

namespace marquet {
namespace {

using Traits = MemoryKind::Traits;

constexpr int64_t kPage = 4096;

bool is_host(const MemoryKind& kind) { return &kind == host_memory().get(); }

// The first form in which `to` takes what `from` exports, or 0.
uint32_t common_source(const Traits& from, const Traits& to) {
  const uint32_t sources = from.export_sources & to.import_sources;
  return sources & ~(sources - 1);
}

// Where a bridge's memory comes from.
enum class Origin : uint8_t {
  kAddressable,  // The one of the two that is not the host. Its buffers are pointers for both.
  kReader,       // Which exports it.
  kDescriptor,   // The system.
};

std::optional<Origin> origin_for(const MemoryKind& writer, const MemoryKind& reader) {
  const Traits& from = writer.traits;
  const Traits& to = reader.traits;
  if (from.import_barred_at_boundary || to.import_barred_at_boundary || common_source(from, to) != 0)
    return std::nullopt;
  if (common_source(to, from) != 0) return Origin::kReader;
  if (from.addressable && to.addressable && (is_host(writer) || is_host(reader))) return Origin::kAddressable;
  if ((from.import_sources & to.import_sources & kDescriptor) != 0) return Origin::kDescriptor;
  return std::nullopt;
}

void check_alignment(const void* pointer, const Traits& traits) {
  if (reinterpret_cast<uintptr_t>(pointer) % traits.alignment == 0) return;
  fail(Fault::kBackend, "the memory is not aligned for memory kind {}", Quoted{traits.id});
}

// A driver may export a descriptor that is only for reading.
void check_writable(const SharedMemory& memory) {
  if (Tensor::from_descriptor(memory.descriptor, DType::kUint8, {memory.bytes}, memory.offset).writable())
    return;
  fail(Fault::kBackend, "the descriptor is read-only");
}

// A bridge's buffer. The handles end in the order in which they depend on each other.
struct Handles {
  Handles() = default;
  Handles(const Handles&) = delete;
  Handles& operator=(const Handles&) = delete;
  ~Handles() {
    writer = reader = nullptr;
    origin = nullptr;
    if (owns_descriptor) close(descriptor);
  }

  std::shared_ptr<void> origin;
  std::shared_ptr<void> writer;
  std::shared_ptr<void> reader;
  int descriptor = -1;
  bool owns_descriptor = false;
};

// Deletes nothing itself. It lets a bridge's buffer lead back to its handles.
struct HandlesOwner {
  std::shared_ptr<Handles> handles;
  void operator()(void* /*buffer*/) { handles = nullptr; }
};

}  // namespace

class Sharing::Record {
 public:
  std::atomic<int> refusals = 0;

  // Null until that way has been tried, and then empty if it worked.
  std::optional<std::string> find(KindId kind, KindId reader) const {
    const BriefLock lock(this);
    const auto found = outcomes_.find({kind, reader});
    return found == outcomes_.end() ? std::nullopt : std::optional(found->second);
  }

  void note(KindId kind, KindId reader, const std::string& failure) {
    const BriefLock lock(this);
    std::string& known = outcomes_[{kind, reader}];
    if (known.empty()) known = failure;
  }

  template <class Attempt>
  auto or_refuse(KindId kind, KindId reader, const Attempt& attempt) {
    try {
      return attempt();
    } catch (const Breach&) {
      throw;
    } catch (const Error& error) {
      note(kind, reader, error.what());
      ++refusals;
      throw;
    }
  }

 private:
  std::map<std::pair<KindId, KindId>, std::string> outcomes_;
};

class Sharing::BridgeMemory final : public MemoryKind {
 public:
  BridgeMemory(const Bridge& bridge, const std::vector<MemoryKindPtr>& kinds, Origin origin,
               std::shared_ptr<Record> record)
      : MemoryKind(traits_between(kinds[bridge.writer]->traits, kinds[bridge.reader]->traits)),
        bridge_(bridge),
        writer_(kinds[bridge.writer]),
        reader_(kinds[bridge.reader]),
        origin_(origin),
        record_(std::move(record)) {}

  std::shared_ptr<Handles> make(int64_t bytes) const {
    auto handles = std::make_shared<Handles>();
    SharedMemory memory{.source = kDescriptor, .bytes = bytes};
    if (origin_ == Origin::kAddressable) {
      handles->writer = handles->reader = (is_host(*writer_) ? reader_ : writer_)->allocate(bytes);
    } else if (origin_ == Origin::kReader) {
      handles->reader = handles->origin = is_host(*reader_)
                                              ? allocate_large(bytes, std::max(traits.alignment, kPage))
                                              : reader_->allocate(bytes);
      memory = reader_->export_buffer(handles->origin.get(), bytes,
                                      common_source(reader_->traits, writer_->traits));
      if (memory.source == kHostPointer) check_alignment(memory.pointer, writer_->traits);
      if (memory.source == kDescriptor) {
        check_writable(memory);
        handles->descriptor = memory.descriptor;
      }
      handles->writer = writer_->import_buffer(memory);
    } else {
      memory.descriptor = handles->descriptor = open_shareable_memory(bytes);
      handles->owns_descriptor = true;
      handles->writer = writer_->import_buffer(memory);
      handles->reader = reader_->import_buffer(memory);
    }
    if (is_host(*writer_)) check_alignment(handles->writer.get(), writer_->traits);
    if (is_host(*reader_)) check_alignment(handles->reader.get(), reader_->traits);
    return handles;
  }

  std::shared_ptr<void> allocate(int64_t bytes) override {
    std::shared_ptr<Handles> handles =
        record_->or_refuse(bridge_.kind, bridge_.reader, [&] { return make(bytes); });
    void* buffer = handles->writer.get();
    return {buffer, HandlesOwner{std::move(handles)}};
  }

  int64_t padding(const Graph& graph, const Node& node) const override {
    return writer_->padding(graph, node);
  }
  void* map(Address address, int64_t bytes, Access access) override {
    return writer_->map(address, bytes, access);
  }
  void unmap(Address address, void* mapped) override { writer_->unmap(address, mapped); }
  void upload(Address to, const void* from, int64_t bytes) override { writer_->upload(to, from, bytes); }
  void download(void* to, Address from, int64_t bytes) override { writer_->download(to, from, bytes); }
  void publish(Address address, int64_t bytes) override { writer_->publish(address, bytes); }
  void refresh(Address address, int64_t bytes) override { writer_->refresh(address, bytes); }

 private:
  // It shares with its reader alone.
  static Traits traits_between(Traits writer, const Traits& reader) {
    writer.id = formatted("{} from {}", reader.id, writer.id);
    writer.alignment = std::max(writer.alignment, reader.alignment);
    writer.export_sources = writer.import_sources = 0;
    writer.device.clear();
    return writer;
  }

  Bridge bridge_;
  MemoryKindPtr writer_;
  MemoryKindPtr reader_;
  Origin origin_;
  std::shared_ptr<Record> record_;
};

Sharing::Sharing(std::vector<MemoryKindPtr>& kinds, const std::vector<std::vector<KindId>>& kinds_of)
    : first_bridge_(static_cast<KindId>(kinds.size())), record_(std::make_shared<Record>()) {
  const auto is_used = [&](KindId kind, KindId without) {
    return std::ranges::any_of(kinds_of, [&](const std::vector<KindId>& own) {
      return std::ranges::count(own, kind) != 0 && std::ranges::count(own, without) == 0;
    });
  };
  for (KindId writer = 0; writer < first_bridge_; ++writer) {
    for (KindId reader = 0; reader < first_bridge_; ++reader) {
      if (!is_used(writer, kNone) || !is_used(reader, writer)) continue;
      const std::optional<Origin> origin = origin_for(*kinds[writer], *kinds[reader]);
      if (!origin) continue;
      bridges_.push_back({.kind = static_cast<KindId>(kinds.size()), .writer = writer, .reader = reader});
      kinds.push_back(std::make_shared<BridgeMemory>(bridges_.back(), kinds, *origin, record_));
    }
  }
  kinds_ = kinds;
}

bool Sharing::shares(KindId kind, KindId reader) const {
  const bool has_way = bridge(kind) ? bridge(kind)->reader == reader
                                    : common_source(kinds_[kind]->traits, kinds_[reader]->traits) != 0;
  return has_way && record_->find(kind, reader).value_or("").empty();
}

bool Sharing::works(const Bridge& bridge) const {
  if (!record_->find(bridge.kind, bridge.reader)) {
    try {
      static_cast<const BridgeMemory&>(*kinds_[bridge.kind]).make(kPage);
      record_->note(bridge.kind, bridge.reader, "");
    } catch (const Breach&) {
      throw;
    } catch (const Error& error) {
      record_->note(bridge.kind, bridge.reader, error.what());
    }
  }
  return shares(bridge.kind, bridge.reader);
}

std::string Sharing::failure(KindId writer, KindId reader) const {
  const auto between = std::ranges::find_if(
      bridges_, [&](const Bridge& other) { return other.writer == writer && other.reader == reader; });
  return record_->find(between == bridges_.end() ? writer : between->kind, reader).value_or("");
}

SharedArena Sharing::share(KindId kind, const std::shared_ptr<void>& buffer, int64_t bytes,
                           KindId reader) const {
  if (bridge(kind)) {
    const std::shared_ptr<Handles>& handles = std::get_deleter<HandlesOwner>(buffer)->handles;
    return {.buffer = {handles, handles->reader.get()}, .descriptor = handles->descriptor};
  }
  return record_->or_refuse(kind, reader, [&] {
    const SharedMemory memory = kinds_[kind]->export_buffer(
        buffer.get(), bytes, common_source(kinds_[kind]->traits, kinds_[reader]->traits));
    return SharedArena{.buffer = kinds_[reader]->import_buffer(memory),
                       .descriptor = memory.source == kDescriptor ? memory.descriptor : -1};
  });
}

int Sharing::refusals() const { return record_->refusals; }

}  // namespace marquet
