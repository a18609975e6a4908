#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/engine.hpp"

namespace marquet {

// The report that docs/explain.md describes.
std::string explain_json(Engine& engine, const std::map<std::string, Shape>& shapes,
                         const std::vector<std::string>& descriptors = {});

}  // namespace marquet
