#pragma once

#include "armnn/Types.hpp"

namespace arm {
namespace pipe {

using ProfilingGuid = armnn::LayerGuid;

}  // namespace pipe
}  // namespace arm
