#pragma once

#include <atomic>

#include "backend_api/backend.hpp"
#include "marquet/backend.h"

namespace marquet::plugin {

// An instance of the plugin's backend, or the reason why there can be none. Throws InvalidInput for an option
// that it rejects, and BackendError if what it hands back breaks the rules of marquet/backend.h.
ChosenBackend make_backend(const marquet_plugin& plugin, const BackendSettings& settings);

// From now on, an error with MARQUET_FAULT_TRY_OTHERS adds one to `count`, after which the backend refuses
// and fails every node. Does nothing to a backend that is no plugin.
void allow_loss(const Backend& backend, std::shared_ptr<std::atomic<int>> count);

}  // namespace marquet::plugin
