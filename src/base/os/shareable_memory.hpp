#pragma once

#include <cstdint>

namespace marquet {

// Memory that has a descriptor, which the caller must close: a dma-buf from the system's heap if this process
// may have one, and otherwise a memfd. Throws LimitExceeded if there is neither.
int open_shareable_memory(int64_t bytes);

}  // namespace marquet
