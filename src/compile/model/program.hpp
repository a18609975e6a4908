#pragma once

// A graph made ready for any input shapes: simplified, placed, and cut wherever shapes depend on data.

#include <memory>
#include <vector>

#include "compile/model/place.hpp"

namespace marquet {

struct Program;

// Tensors pass between stages in numbered registers.
using Register = int32_t;

// Either a segment, whose shapes all follow from its inputs, or one dynamic node.
struct Stage {
  Graph graph;  // Its outputs are distinct, and made by its nodes.
  std::vector<Assignment> assignments;
  std::vector<Register> inputs;  // For each of the graph's.
  std::vector<Register> outputs;
  std::vector<Register> last_read;  // Those that no later stage or output needs.
  // Per input: whether its elements decide shapes, which makes them part of a plan's key.
  std::vector<bool> decides_shapes;
  bool dynamic = false;
  std::vector<std::unique_ptr<const Program>> bodies;
};

struct Program {
  std::vector<Value> registers;
  std::vector<Register> inputs;   // The graph's inputs, then its states.
  std::vector<Register> outputs;  // The graph's outputs, then its states' next values.
  std::vector<Stage> stages;
};

std::unique_ptr<const Program> make_program(Graph graph, const Compiler& compiler);

}  // namespace marquet
