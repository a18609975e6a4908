#pragma once

#include <string>

#include "armnn/TypesUtils.hpp"
#include "armnn/Version.hpp"

namespace armnn {

// Nothing is logged until this asks for it.
MARQUET_ARMNN_API void ConfigureLogging(bool standard_output, bool debug_output, LogSeverity least);

inline std::string GetVersion() { return ARMNN_VERSION; }

// Applications ask this to learn whether CpuAcc can run, which here it can on any processor.
inline bool NeonDetected() { return true; }

}  // namespace armnn

#define ARMNN_FALLTHROUGH __attribute__((fallthrough))
