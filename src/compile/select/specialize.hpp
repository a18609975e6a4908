#pragma once

// The specialise stage: a segment's shapes become concrete, and its shape arithmetic folds away.

#include <vector>

#include "compile/model/program.hpp"

namespace marquet {

// What a plan may rely on in a buffer that is brought to each run.
struct BufferClass {
  Shape strides;  // None for row-major.
  int64_t alignment = 64;
  bool has_descriptor = false;
  Shape shape{};  // Of an output's buffer that has strides.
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

struct Specialized {
  // Static throughout, with the segment's value ids. Inputs and outputs may have become constants.
  Graph graph;
  std::vector<NodeId> origin;  // Each node's place in the segment.
};

// Throws InvalidInput if the shapes don't suit a node.
Specialized specialize(const Stage& segment, const PlanRequest& request, const Limits& limits);

}  // namespace marquet
