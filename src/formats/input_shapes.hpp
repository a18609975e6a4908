#pragma once

// Options::shapes, which gives inputs other sizes than their file does.

#include <functional>

#include "formats/import.hpp"

namespace marquet {

// For importers: the input with the shape that the options give it, if they give one.
Port reshaped_port(Port port, const ImportOptions& options);

// Imports a file with `options.shapes`. Throws InvalidInput for a name or a shape that no input takes, and
// Unsupported, naming the node, if the graph has a size built in that they change.
ImportedModel import_with_shapes(const std::function<ImportedModel(const ImportOptions&)>& import,
                                 const ImportOptions& options);

}  // namespace marquet
