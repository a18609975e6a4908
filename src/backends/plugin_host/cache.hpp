#pragma once

// What one instance of a backend sees of the cache.

#include <memory>

#include "backend_api/backend.hpp"
#include "marquet/backend.h"

namespace marquet::plugin {

// Its entries are apart from those of other plugins, builds, precisions and options. It touches no file
// until the plugin uses it.
std::shared_ptr<marquet_cache> make_cache(const marquet_plugin& plugin, const BackendSettings& settings);

}  // namespace marquet::plugin
