#pragma once

#include <string>

#include "marquet/backend.h"

namespace marquet::plugin {

// A digest of all that a plugin can read of the partition, but for names.
std::string fingerprint_of(const marquet_partition& partition);

}  // namespace marquet::plugin
