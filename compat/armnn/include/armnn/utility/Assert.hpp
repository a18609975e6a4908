#pragma once

#include <cassert>

#define ARMNN_ASSERT(condition) assert(condition)
#define ARMNN_ASSERT_MSG(condition, message) assert((condition) && (message))
