#pragma once

// The library exports this for its Arm NN layer alone: the header is not installed, and may change in any
// release.

#include "formats/armnn/network.hpp"
#include "marquet/builder.hpp"

namespace marquet::armnn {

// The graph for Model::build. It shares the network's weights, and sets an outcome for each layer.
MARQUET_API Builder translate(const Network& network, const Checks& checks, std::vector<Outcome>& outcomes);

}  // namespace marquet::armnn
