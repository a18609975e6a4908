#pragma once

// A sort of memory, and its manager.

#include <utility>

#include "marquet/kit/graph.hpp"
#include "marquet/kit/kernel.hpp"

namespace marquet::kit {

// Whether the memory is a caller's finished input, whose pages may be read-only.
inline bool is_read_only(const marquet_shared_memory& memory) {
  return MARQUET_HAS(&memory, read_only) && memory.read_only != 0;
}

// The traits say which of the optional functions the host may call, so a kind can choose by its device.
class MemoryKind : public Pinned {
 public:
  struct Traits {
    std::string id;
    uint64_t flags = 0;     // MARQUET_MEMORY bits.
    int64_t alignment = 0;  // In bytes, and 0 for the default.
    int64_t view_alignment = 0;
    bool maps = false;            // It has map() and unmap().
    bool transfers = false;       // It has upload() and download().
    uint32_t export_sources = 0;  // MARQUET_SOURCE bits, for export_buffer().
    uint32_t import_sources = 0;  // The same, for import_buffer().
    bool coherent = true;         // If not, it has publish() and refresh().
    // Kinds of two models with the same id and device use each other's buffers. Empty for no such sharing.
    std::string device{};
  };

  explicit MemoryKind(Traits traits) : traits_(std::move(traits)) {}

  virtual void* allocate(int64_t bytes) = 0;
  // Also ends a buffer from import_buffer().
  virtual void release(void* buffer) noexcept = 0;
  virtual int64_t padding(Node /*node*/) const noexcept { return 0; }

  virtual void* map(Address /*address*/, int64_t /*bytes*/, bool /*writing*/) { lacks("map"); }
  virtual void unmap(Address /*address*/, void* /*mapped*/) { lacks("unmap"); }
  virtual void upload(Address /*to*/, const void* /*from*/, int64_t /*bytes*/) { lacks("upload"); }
  virtual void download(void* /*to*/, Address /*from*/, int64_t /*bytes*/) { lacks("download"); }

  virtual void export_buffer(void* /*buffer*/, marquet_shared_memory& /*memory*/) { lacks("export_buffer"); }
  virtual void* import_buffer(const marquet_shared_memory& /*memory*/) { lacks("import_buffer"); }
  // Makes this kind's writes visible to others, and theirs to it.
  virtual void publish(Address /*address*/, int64_t /*bytes*/) { lacks("publish"); }
  virtual void refresh(Address /*address*/, int64_t /*bytes*/) { lacks("refresh"); }

  const marquet_memory_kind* table() const { return &table_; }

 private:
  [[noreturn]] void lacks(const char* function) const {
    fail(MARQUET_FAULT_BACKEND, "memory kind \"{}\" has no {}(), though its traits say so", traits_.id,
         function);
  }

  static MemoryKind& of(void* self) { return *static_cast<MemoryKind*>(self); }

  marquet_memory_kind make_table() {
    marquet_memory_kind table{};
    table.size = sizeof table;
    table.id = traits_.id.c_str();
    table.self = this;
    table.device = traits_.device.empty() ? nullptr : traits_.device.c_str();
    table.flags = traits_.flags;
    table.alignment = traits_.alignment;
    table.view_alignment = traits_.view_alignment;
    table.allocate = [](void* self, int64_t bytes, void** buffer) {
      return guarded([&] { *buffer = of(self).allocate(bytes); });
    };
    table.release = [](void* self, void* buffer) { of(self).release(buffer); };
    table.padding = [](void* self, const marquet_node* node) { return of(self).padding(node); };
    offer_access(table);
    offer_sharing(table);
    return table;
  }

  void offer_access(marquet_memory_kind& table) const {
    if (traits_.maps) {
      table.map = [](void* self, Address address, int64_t bytes, int32_t writing, void** mapped) {
        return guarded([&] { *mapped = of(self).map(address, bytes, writing != 0); });
      };
      table.unmap = [](void* self, Address address, void* mapped) {
        return guarded([&] { of(self).unmap(address, mapped); });
      };
    }
    if (traits_.transfers) {
      table.upload = [](void* self, Address to, const void* from, int64_t bytes) {
        return guarded([&] { of(self).upload(to, from, bytes); });
      };
      table.download = [](void* self, void* to, Address from, int64_t bytes) {
        return guarded([&] { of(self).download(to, from, bytes); });
      };
    }
  }

  void offer_sharing(marquet_memory_kind& table) const {
    table.export_sources = traits_.export_sources;
    table.import_sources = traits_.import_sources;
    table.export_buffer = [](void* self, void* buffer, marquet_shared_memory* memory) {
      return guarded([&] { of(self).export_buffer(buffer, *memory); });
    };
    table.import_buffer = [](void* self, const marquet_shared_memory* memory, void** buffer) {
      return guarded([&] { *buffer = of(self).import_buffer(*memory); });
    };
    if (traits_.coherent) return;
    table.publish = [](void* self, Address address, int64_t bytes) {
      return guarded([&] { of(self).publish(address, bytes); });
    };
    table.refresh = [](void* self, Address address, int64_t bytes) {
      return guarded([&] { of(self).refresh(address, bytes); });
    };
  }

  Traits traits_;
  marquet_memory_kind table_ = make_table();
};

}  // namespace marquet::kit
