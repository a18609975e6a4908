#pragma once

#include "compile/compiler.hpp"
#include "marquet/backend.h"

namespace marquet::plugin {

// An instance of the plugin's backend, or the reason why there can be none. Throws InvalidInput for an option
// that it rejects, and BackendError if what it hands back breaks the rules of marquet/backend.h.
ChosenBackend make_backend(const marquet_plugin& plugin, const BackendSettings& settings);

}  // namespace marquet::plugin
