#pragma once

// The kit's errors, under short names.

#include <marquet/kit/errors.hpp>

namespace opencl {

namespace kit = marquet::kit;
using kit::Failure, kit::host, kit::message, kit::need, kit::refuse;

}  // namespace opencl
