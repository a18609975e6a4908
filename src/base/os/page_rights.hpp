#pragma once

#include <cstdint>

namespace marquet {

// Whether this process may write all of these bytes. False if the system doesn't say.
bool pages_are_writable(const void* start, int64_t bytes);

}  // namespace marquet
