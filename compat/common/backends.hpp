#pragma once

// Arm NN's backends as Marquet's, for the C++ layer and the TFLite delegate.

#include <functional>
#include <string>
#include <vector>

#include "marquet/options.hpp"

namespace marquet::compat {

using Warn = std::function<void(const std::string&)>;

// A name that has no counterpart stays as it is.
std::string marquet_backend(const std::string& name);
std::string armnn_backend(const std::string& name);

// The usable Marquet plugins in a folder of dynamic backends. Anything else there gets a warning.
std::vector<std::string> plugins_in(const std::string& folder, const Warn& warn);

// Marquet's list for a list of preferences in either's names, without those that are not available. It may be
// empty. `has_plugin` is asked with Marquet's name, and only for what is not built in.
std::vector<std::string> backends_for(const std::vector<std::string>& preferences,
                                      const std::function<bool(const std::string&)>& has_plugin,
                                      const Warn& warn);

}  // namespace marquet::compat
