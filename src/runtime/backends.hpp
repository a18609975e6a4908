#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/backend.hpp"
#include "marquet/options.hpp"

namespace marquet {

struct ChosenBackend {
  std::string name;
  std::shared_ptr<Backend> backend;  // Null if it can't be used on this machine.
  std::string reason;                // Why not.
  bool listed = true;                // False for one that only a pin names.
};

// The backends of `options.backends`, in order, then any others that pins name. Throws InvalidInput for a
// name that is not known, and BackendError for a named plugin file that doesn't load or if none is usable.
std::vector<ChosenBackend> choose_backends(const Options& options);

}  // namespace marquet
