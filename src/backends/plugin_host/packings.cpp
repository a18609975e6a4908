#include "backends/plugin_host/packings.hpp"

#include "base/memory_budget.hpp"
#include "base/scratch.hpp"

namespace marquet::plugin {
namespace {

struct NotMade {
  marquet_error* error;
};

void need(marquet_error* error) {
  if (error != nullptr) throw NotMade{error};
}

void fill_through_host(MemoryKind& kind, void* buffer, const marquet_buffer_packing& packing) {
  const auto fill = [&](void* bytes) {
    std::memset(bytes, 0, packing.bytes);
    return packing.fill(packing.self, bytes);
  };
  if (kind.traits.addressable) {
    need(fill(buffer));
  } else if (kind.traits.transfers) {
    const std::shared_ptr<void> staged = allocate_aligned(packing.bytes);
    need(fill(staged.get()));
    kind.upload({.buffer = buffer}, staged.get(), packing.bytes);
  } else {
    void* mapped = kind.map({.buffer = buffer}, packing.bytes, Access::kWrite);
    std::unique_ptr<marquet_error, void (*)(marquet_error*)> error(fill(mapped), host().discard);
    kind.unmap({.buffer = buffer}, mapped);
    need(error.release());
  }
}

// A device that is full need not end the run: the plugin may give the node to another backend.
std::shared_ptr<void> make_buffer(MemoryKind& kind, const marquet_buffer_packing& packing) try {
  struct Held {
    std::shared_ptr<void> charge;
    std::shared_ptr<void> buffer;
  };
  const auto held = std::make_shared<Held>();
  held->charge = MemoryBudget::charge(packing.bytes);
  held->buffer = kind.allocate(std::max<int64_t>(packing.bytes, 1));
  if (packing.fill_buffer != nullptr) {
    need(packing.fill_buffer(packing.self, {.buffer = held->buffer.get(), .offset = 0}));
  } else if (packing.bytes > 0) {
    fill_through_host(kind, held->buffer.get(), packing);
  }
  return {held, held->buffer.get()};
} catch (const Error& error) {
  const int32_t fault = fault_of(error) == Fault::kLimit ? MARQUET_FAULT_LIMIT : MARQUET_FAULT_BACKEND;
  throw NotMade{host().error(fault, "%s", error.what())};
}

}  // namespace

marquet_error* Packings::find(const marquet_packing* given, void** result) {
  const marquet_packing packing = read_tagged(given, "a packing");
  expect(packing.tag != nullptr && packing.make != nullptr && result != nullptr,
         "a packing needs a tag, a make function and a place for its result");
  const auto make = [&] {
    void* made = nullptr;
    need(packing.make(packing.self, &made));
    return std::shared_ptr<void>(made, [alive = instance_, destroy = packing.destroy](void* ended) {
      if (destroy != nullptr) destroy(ended);
    });
  };
  return find_or_make(read_array(packing.constants, packing.constant_count, "constants"),
                      formatted("object {}", packing.tag), make, result);
}

marquet_error* Packings::find_buffer(const marquet_buffer_packing* given, marquet_address* result) {
  const marquet_buffer_packing packing = read_tagged(given, "a packing");
  expect(packing.tag != nullptr && (packing.fill == nullptr) != (packing.fill_buffer == nullptr) &&
             result != nullptr,
         "a packing needs a tag, either fill or fill_buffer, and a place for its result");
  expect(packing.bytes >= 0, "a packing can't have {} bytes", packing.bytes);
  expect(packing.memory_kind >= 0 && packing.memory_kind < std::max<int64_t>(std::ssize(kinds_), 1),
         "a packing names memory kind {}, which it lacks", packing.memory_kind);
  MemoryKind& kind = kinds_.empty() ? *host_memory() : *kinds_[packing.memory_kind];
  expect(packing.fill == nullptr || kind.traits.addressable || kind.traits.transfers || kind.traits.mappable,
         "a packing needs fill_buffer, since the host can't write memory kind {}", Quoted{kind.traits.id});
  *result = {};
  return find_or_make(
      read_array(packing.constants, packing.constant_count, "constants"),
      formatted("buffer {} {} {}", packing.memory_kind, packing.bytes, packing.tag),
      [&] { return make_buffer(kind, packing); }, &result->buffer);
}

marquet_error* Packings::find_or_make(std::span<const marquet_value* const> sources, const std::string& tag,
                                      const std::function<std::shared_ptr<void>()>& make, void** result) try {
  std::vector<ValueId> constants;
  for (const marquet_value* value : sources) {
    constants.push_back(value == nullptr ? kNone : description_.id_of(value));
    expect(value == nullptr || value->constant != nullptr, "a packing is made from what is not constant");
  }
  // All of a model's backends share one cache.
  const std::string own_tag = formatted("plugin {} {} {}", instance_->name, constants.size(), tag);
  *result = const_cast<void*>(found_->emplace_back(lowering_.packed<void>(constants, own_tag, make)).get());
  return nullptr;
} catch (const NotMade& failure) {
  return failure.error;
}

}  // namespace marquet::plugin
