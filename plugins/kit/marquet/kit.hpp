#pragma once

// The plugin kit: a C++20 layer over marquet/backend.h, with what every plugin would otherwise write itself.
// It is all headers, and needs only the standard library. docs/writing-a-backend.md is the guide.
//
// A plugin derives from Backend, Kernel and, if it has them, MemoryKind and Queue. Their functions keep the
// contracts that backend.h gives to the functions of the same names, but throw in place of returning errors.

#include "marquet/kit/backend.hpp"
#include "marquet/kit/cache.hpp"
#include "marquet/kit/errors.hpp"
#include "marquet/kit/graph.hpp"
#include "marquet/kit/kernel.hpp"
#include "marquet/kit/lowering.hpp"
#include "marquet/kit/memory.hpp"
#include "marquet/kit/settings.hpp"
