// The part of {fmt} that is quick to compile. Each line here is guarded, so the precompiled header can hold
// it too.

// Its own assertions would print and abort.
#ifndef FMT_ASSERT
#define FMT_ASSERT(condition, message) static_cast<void>(sizeof(condition))
#endif

#if __has_include(<fmt/base.h>)
#include <fmt/base.h>  // From version 11 on, core.h brings in all the rest.
#else
#include <fmt/core.h>
#endif
