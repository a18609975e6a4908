// Only the names that the creation options need: there is no profiling service to make packets.
#pragma once

#include <memory>

namespace arm {
namespace pipe {

class ILocalPacketHandler;
using ILocalPacketHandlerSharedPtr = std::shared_ptr<ILocalPacketHandler>;

}  // namespace pipe
}  // namespace arm

namespace armnn {
namespace profiling {

using arm::pipe::ILocalPacketHandlerSharedPtr;

}  // namespace profiling
}  // namespace armnn
