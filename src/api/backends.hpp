#pragma once

#include <vector>

#include "compile/compiler.hpp"
#include "marquet/options.hpp"

namespace marquet {

// The backends of `options.backends`, in order, then any others that pins name. Throws InvalidInput for a
// name that is not known, and BackendError for a named plugin file that doesn't load or if none is usable.
std::vector<ChosenBackend> choose_backends(const Options& options);

// Finds an operator of one of the backends' own, as ImportOptions::custom_op does.
std::function<const OpDef*(std::string_view)> custom_ops_of(const std::vector<ChosenBackend>& backends);

}  // namespace marquet
