#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend_api/backend.hpp"
#include "backends/plugin_host/boundary.hpp"
#include "backends/plugin_host/description.hpp"

namespace marquet::plugin {

// What a plugin makes from constants in one call of its lower(). An error that is returned is the plugin's to
// deal with; one that is thrown is a breach of the rules.
class Packings {
 public:
  Packings(const InstancePtr& instance, Lowering& lowering, const Description& description,
           std::span<const MemoryKindPtr> kinds)
      : instance_(instance), lowering_(lowering), description_(description), kinds_(kinds) {}

  marquet_error* find(const marquet_packing* given, void** result);
  marquet_error* find_buffer(const marquet_buffer_packing* given, marquet_address* result);

  // Keeps all of them alive, also those that are found later.
  std::shared_ptr<const void> owner() const { return found_; }

 private:
  marquet_error* find_or_make(std::span<const marquet_value* const> sources, const std::string& tag,
                              const std::function<std::shared_ptr<void>()>& make, void** result);

  const InstancePtr& instance_;
  Lowering& lowering_;
  const Description& description_;
  std::span<const MemoryKindPtr> kinds_;
  using Found = std::vector<std::shared_ptr<const void>>;
  std::shared_ptr<Found> found_ = std::make_shared<Found>();
};

}  // namespace marquet::plugin
