#pragma once

// What a run asks of a segment's planner.

#include <algorithm>
#include <array>
#include <vector>

#include "backend_api/memory.hpp"
#include "graph/graph.hpp"

namespace marquet {

// Where a buffer lies, and how other memory kinds can come to see it. The defaults are a plain array's.
struct BufferMemory {
  int32_t kind = 0;                 // The model's memory kind that can use it as it is.
  uint32_t sources = kHostPointer;  // The forms in which the others may import it.
  uint64_t refused = 0;             // The bit_of() each kind that won't.
  // For a part of something that is imported whole, the alignment of that whole. Otherwise 0.
  int64_t import_alignment = 0;
  // Unless this is kNone, the buffer's gaps and this many bytes after its last element hold nothing else.
  int64_t spare_bytes = kNone;

  static uint64_t bit_of(int32_t kind) { return uint64_t{1} << std::min(kind, 63); }
  bool is_refused_by(int32_t importer) const { return (refused & bit_of(importer)) != 0; }
  std::array<int64_t, 5> numbers() const {
    return {kind, sources, static_cast<int64_t>(refused), import_alignment, spare_bytes};
  }
  bool operator==(const BufferMemory&) const = default;
};

// What a plan may rely on in a buffer that is brought to each run.
struct BufferClass {
  Shape strides;  // None for row-major.
  int64_t alignment = 64;
  BufferMemory memory{};

  // The rest are for outputs.
  Shape shape{};  // Of a caller's buffer that has strides.
  // The input that starts at the same address, with the same strides.
  int32_t shares = kNone;
  // That input is a state, which a run that fails must leave as it was.
  bool is_state = false;
  // The input that is the state of which this is the next value, if that may move to another memory kind.
  int32_t follows = kNone;
  // It is a state on a device, whose strides leave room to append.
  bool has_room = false;
};

// All that tells one plan of a segment from another.
struct PlanRequest {
  struct Input {
    Shape shape;
    BufferClass buffer{};
    Tensor elements{};  // Of an input that decides shapes.
  };
  std::vector<Input> inputs;
  std::vector<BufferClass> outputs;
};

// Whether a value that follows from sizes is short enough for each of its elements to be a symbolic size.
bool is_traceable(DType dtype, int64_t count);
// Such a value's elements: an integer's value, and any other's bits.
Ints traced_elements(DType dtype, const void* elements, int64_t count);
ConstantPtr constant_from_traced(DType dtype, const Shape& shape, std::span<const int64_t> elements);

// A request, split into what a size class must match exactly and the inputs of its trace.
struct FlatRequest {
  explicit FlatRequest(const PlanRequest& request);

  Ints form;     // Ranks, and what can't be traced.
  Ints buffers;  // All of their classes but the strides.
  // Each input's shape or, if it decides shapes, its traceable elements. Then the inputs' and outputs'
  // strides.
  Ints numbers;
};

}  // namespace marquet
