#pragma once

// A backend, and the entry point that makes one for each model.

#include "marquet/kit/lowering.hpp"
#include "marquet/kit/memory.hpp"
#include "marquet/kit/settings.hpp"

namespace marquet::kit {

// A derived class also has
//   static constexpr const char* kName;       what users call it;
//   static constexpr const char* kOptions[];  the names of its options, if it has any;
//   a constructor from `const Settings&`      that throws if there is no device.
// Its overrides must be public, since the host is offered only the functions that it overrides.
class Backend : public Pinned {
 public:
  // Returns if it can run the node, and otherwise throws the reason: see need() and refuse().
  virtual void supports(Node node) const = 0;
  // Every node must end up in a step, as a window, left or failed.
  virtual void lower(Lowering& lowering) = 0;

  // Best first; none means host memory. These and the operators must last as long as the backend.
  virtual std::vector<const MemoryKind*> memory_kinds() const { return {}; }
  virtual std::vector<const marquet_operator*> operators() const { return {}; }
  // Whether it would do the group in one step. To throw is to say no.
  virtual bool accepts(Group /*group*/) const { return false; }
  // Under MARQUET_PRECISION_F16: whether its step could take any of the node's float32 operands as float16.
  virtual bool takes_float16(Node /*node*/) const noexcept { return false; }
  virtual uint64_t flags() const { return 0; }  // MARQUET_BACKEND bits.
  // Null leaves the copy to the host.
  virtual std::unique_ptr<Kernel> copy_kernel(const marquet_copy& /*copy*/) { return nullptr; }
  virtual std::unique_ptr<Queue> create_queue() { return nullptr; }

  // The table, which owns the backend from then on.
  template <class Derived>
  static const marquet_backend* hand_over(std::unique_ptr<Derived> owned) {
    Backend& backend = *owned;
    backend.fill_table();
    // An inherited function is still a member of Backend, which shows in its type.
    if (!std::is_same_v<decltype(&Derived::accepts), decltype(&Backend::accepts)>) backend.offer_groups();
    if (!std::is_same_v<decltype(&Derived::takes_float16), decltype(&Backend::takes_float16)>)
      backend.offer_float16();
    if (!std::is_same_v<decltype(&Derived::copy_kernel), decltype(&Backend::copy_kernel)>)
      backend.offer_copies();
    if (!std::is_same_v<decltype(&Derived::create_queue), decltype(&Backend::create_queue)>)
      backend.offer_queues();
    return &static_cast<Backend*>(owned.release())->table_;
  }

 private:
  static Backend& of(void* self) { return *static_cast<Backend*>(self); }

  void fill_table() {
    for (const MemoryKind* kind : memory_kinds()) kinds_.push_back(kind->table());
    operators_ = operators();
    table_.size = sizeof table_;
    table_.self = this;
    table_.flags = flags();
    table_.destroy = [](void* self) { delete &of(self); };
    table_.memory_kind_count = std::ssize(kinds_);
    table_.memory_kinds = kinds_.data();
    table_.operator_count = std::ssize(operators_);
    table_.operators = operators_.data();
    table_.supports = [](void* self, const marquet_node* node) {
      return guarded([&] { of(self).supports(node); });
    };
    table_.lower = [](void* self, const marquet_partition* partition, marquet_lowering* handle) {
      return guarded([&] {
        Lowering lowering(*partition, handle);
        of(self).lower(lowering);
      });
    };
  }

  void offer_groups() {
    table_.accepts = [](void* self, const marquet_group* group) -> int32_t {
      try {
        return of(self).accepts(group);
      } catch (...) {
        return false;
      }
    };
  }

  void offer_float16() {
    table_.takes_float16 = [](void* self, const marquet_node* node) -> int32_t {
      return of(self).takes_float16(node);
    };
  }

  void offer_copies() {
    table_.copy_kernel = [](void* self, const marquet_copy* copy, marquet_kernel* kernel) {
      return guarded([&] {
        std::unique_ptr<Kernel> made = of(self).copy_kernel(*copy);
        if (!made) return;
        // The host's struct may be smaller than this header's, so it is filled member by member.
        const marquet_kernel table = Kernel::hand_over(std::move(made), 1, 1);
        kernel->self = table.self;
        kernel->run = table.run;
        kernel->destroy = table.destroy;
      });
    };
  }

  void offer_queues() {
    table_.create_queue = [](void* self, void** queue) {
      return guarded([&] {
        *queue = of(self).create_queue().release();
        if (*queue == nullptr) fail(MARQUET_FAULT_BACKEND, "create_queue() gave no queue");
      });
    };
    table_.wait = [](void*, void* queue) { return guarded([&] { static_cast<Queue*>(queue)->wait(); }); };
    table_.destroy_queue = [](void*, void* queue) { delete static_cast<Queue*>(queue); };
  }

  std::vector<const marquet_memory_kind*> kinds_;
  std::vector<const marquet_operator*> operators_;
  marquet_backend table_{};
};

// All that marquet_plugin_entry() has to do. Null for a host that is too old for the kit.
template <class Derived>
const marquet_plugin* plugin(const marquet_host* given) {
  constexpr auto create = [](const marquet_settings* settings, const marquet_backend** backend) {
    return guarded([&] {
      std::span<const char* const> known;
      if constexpr (requires { Derived::kOptions; }) known = Derived::kOptions;
      *backend = Backend::hand_over(std::make_unique<Derived>(Settings(*settings, known)));
    });
  };
  static constexpr marquet_plugin kPlugin{
      .size = sizeof kPlugin, .abi = MARQUET_PLUGIN_ABI, .name = Derived::kName, .create = create};
  // The latest service that the kit calls. A host that has it knows all the members that the kit fills in.
  if (!MARQUET_HAS(given, cache_in)) return nullptr;
  host = given;
  return &kPlugin;
}

}  // namespace marquet::kit
