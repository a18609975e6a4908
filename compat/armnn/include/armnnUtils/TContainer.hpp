// A tensor's elements. Applications visit them with Mapbox's variant, which they bring, as with Arm NN.
// Without it, this header needs C++17.
#pragma once

#include <cstdint>
#include <vector>

#include "armnn/TypesUtils.hpp"

#if __has_include(<mapbox/variant.hpp>)
#include <mapbox/variant.hpp>
#define MARQUET_ARMNN_VARIANT mapbox::util::variant
#else
#include <variant>
#define MARQUET_ARMNN_VARIANT std::variant
#endif

namespace armnnUtils {

using TContainer =
    MARQUET_ARMNN_VARIANT<std::vector<float>, std::vector<int>, std::vector<uint8_t>, std::vector<int8_t>>;

}  // namespace armnnUtils

#undef MARQUET_ARMNN_VARIANT
