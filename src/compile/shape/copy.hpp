#pragma once

// The kernels that links become.

#include <memory>

#include "compile/select/schedule.hpp"

namespace marquet {

// Both ends of a link under one shape. For a view, both are its source.
struct LinkGeometry {
  Sizes shape;
  Sizes from;
  Sizes to;
  Size from_offset = 0;  // Bytes into the link's pieces.
  Size to_offset = 0;
};

// For a link that is not empty. Needs the scope of the schedule's trace.
LinkGeometry geometry_of(const Schedule& schedule, const Link& link);

struct LinkKernel {
  std::unique_ptr<Kernel> kernel;
  BackendId backend = kNone;  // Whose kernel it is; kNone for the host's own.
  int64_t moved_bytes = 0;    // With any staging.
};

// A copy or, for a view across two memory kinds, what hands the one's writes to the other. `values` are those
// of the schedule's trace.
LinkKernel make_link_kernel(const Schedule& schedule, const Link& link, const LinkGeometry& geometry,
                            std::span<const int64_t> values, const Compiler& compiler);

struct CopySide {
  MemoryKind* kind = nullptr;
  Address address;
  Dims strides;
};
// Copies at once, outside any plan. The host must be able to reach both kinds.
void copy_through_host(const Shape& shape, DType dtype, const CopySide& from, const CopySide& to);

// Puts a constant in a buffer of this kind, with these strides and `padding` bytes after it.
std::shared_ptr<void> upload_constant(const Constant& constant, MemoryKind& kind, const Dims& strides,
                                      int64_t padding);

}  // namespace marquet
