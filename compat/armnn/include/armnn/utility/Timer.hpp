#pragma once

#include <chrono>
#include <iomanip>

namespace armnn {

inline auto GetTimeNow() { return std::chrono::high_resolution_clock::now(); }

inline std::chrono::duration<double, std::milli> GetTimeDuration(decltype(GetTimeNow()) since) {
  return GetTimeNow() - since;
}

}  // namespace armnn
