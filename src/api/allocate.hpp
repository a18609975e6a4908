#pragma once

#include <optional>
#include <string>

#include "marquet/buffer.hpp"
#include "runtime/engine.hpp"

namespace marquet {

// As Model::allocate(). `model` is the one on this engine.
Buffer allocate_buffer(const Model& model, Engine& engine, const std::string& name,
                       const std::optional<Shape>& shape);

}  // namespace marquet
