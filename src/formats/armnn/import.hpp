#pragma once

#include "formats/armnn/site.hpp"
#include "formats/import.hpp"

namespace marquet::armnn {

// Translates the layers that the outputs need, and sets an outcome for each layer.
ImportedModel import_network(const Network& network, const Checks& checks, const ImportOptions& options,
                             const ConstantOf& constant_of, std::vector<Outcome>& outcomes);

}  // namespace marquet::armnn
