#pragma once

// What operators declare in OpDef::attributes.

#include "ops/op.hpp"

namespace marquet {

// Checks the names and kinds of the node's attributes, and makes integers given for floats floats.
void check_attributes(Node& node);

// Those that the operator declares. Any other attribute that is absent is 0 or empty.
const Attributes& default_attributes(Op op);

}  // namespace marquet
