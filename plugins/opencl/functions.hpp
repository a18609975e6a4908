#pragma once

// Elementwise operators, as the kernels' functions.

#include "lowering.hpp"

namespace opencl {

bool is_elementwise(Node node);
// Throws if the kernels can't take its attributes or bounds.
Function function_of(Node node);
// The inputs that the function is applied to.
std::vector<Value> operands_of(Node node);
// Whether integers.cl has the function.
bool takes_integers(const Function& function);

}  // namespace opencl
