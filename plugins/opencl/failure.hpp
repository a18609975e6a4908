#pragma once

// The kit's errors, under short names.

#include <marquet/kit/errors.hpp>

#include "text/format.hpp"

namespace opencl {

namespace kit = marquet::kit;
using kit::Failure, kit::guarded, kit::host, kit::need, kit::refuse;
using marquet::formatted;

}  // namespace opencl
