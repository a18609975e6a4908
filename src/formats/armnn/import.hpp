#pragma once

#include "formats/armnn/site.hpp"
#include "formats/import.hpp"

namespace marquet::armnn {

// The kind that a file's layer is read as: its own, unless Arm NN has retired that.
Kind successor_of(Kind kind);
// The kinds in files that can run, in alphabetical order.
std::vector<std::string_view> layer_names();

// Translates the layers that the outputs need, and sets an outcome for each layer.
ImportedModel import_network(const Network& network, const Checks& checks, const ImportOptions& options,
                             const ConstantOf& constant_of, std::vector<Outcome>& outcomes);

}  // namespace marquet::armnn
