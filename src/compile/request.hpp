#pragma once

// What a run asks of a segment's planner.

#include <vector>

#include "graph/graph.hpp"

namespace marquet {

// What a plan may rely on in a buffer that is brought to each run.
struct BufferClass {
  Shape strides;  // None for row-major.
  int64_t alignment = 64;
  bool has_descriptor = false;

  // The rest are for outputs.
  Shape shape{};  // Of a caller's buffer that has strides.
  // The input that starts at the same address, with the same strides.
  int32_t shares = kNone;
  // That input is a state, which a run that fails must leave as it was.
  bool is_state = false;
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
