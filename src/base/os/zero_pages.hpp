#pragma once

#include <cstdint>
#include <memory>

namespace marquet {

// Zeros that take memory only as their pages are written. Throws std::bad_alloc.
std::shared_ptr<void> reserve_zero_pages(int64_t bytes);

}  // namespace marquet
