#pragma once

// The kernels that links become.

#include <memory>

#include "compile/select/schedule.hpp"

namespace marquet {

struct LinkCopy {
  std::unique_ptr<Kernel> kernel;
  BackendId backend = kNone;  // Whose kernel it is; kNone for the host's own.
  int64_t from_offset = 0;    // Bytes into the link's pieces.
  int64_t to_offset = 0;
  int64_t moved_bytes = 0;  // With any staging.
};

// For a link that is no view and not empty.
LinkCopy make_copy(const Schedule& schedule, const Link& link, const PlanRequest& request,
                   const Compiler& compiler);

// For a view across two memory kinds: hands what the one wrote to the other.
std::unique_ptr<Kernel> make_handover(const Schedule& schedule, const Link& link, const Compiler& compiler);

// Puts a constant in a buffer of this kind, in this order, with `padding` bytes after it.
std::shared_ptr<void> upload_constant(const Constant& constant, MemoryKind& kind, Order order,
                                      int64_t padding);

}  // namespace marquet
