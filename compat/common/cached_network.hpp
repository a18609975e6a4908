#pragma once

#include <optional>
#include <string>

#include "compat/common/backends.hpp"

namespace marquet::compat {

// The `cache` for the path of Arm NN's cached network. Theirs is one file and ours a folder, so it is
// PATH.marquet, or the path itself if that is a folder. Where the folder can't be made, there is a warning
// and no result, which stands for the usual cache.
//
// Programs test the file to learn whether a network has been saved. So if `saves` is set, a file that is
// empty or missing gets a line that names the folder. Other content is neither read nor replaced.
std::optional<std::string> cache_for(const std::string& path, bool saves, const Warn& warn);

}  // namespace marquet::compat
