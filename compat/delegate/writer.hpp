#pragma once

// Writes some of an interpreter's nodes as a TFLite file for Marquet's importer. Large weights stay where
// they are.

#include "compat/delegate/graphs.hpp"
#include "src/api/delegation/tflite_parts.hpp"

namespace marquet::delegate {

// Nodes of one subgraph that can run by themselves.
struct Part {
  std::span<const Graph> graphs;
  const Graph* graph = nullptr;
  std::vector<const GraphNode*> nodes{};
  Indices inputs{};
  Indices outputs{};

  // Sets `inputs` to all that the nodes need from elsewhere. Variable tensors are among them.
  void find_inputs();
  // The inputs' forms in the model's file.
  std::vector<Form> declared_inputs() const;
};

// The same sizes, with none open.
std::vector<Form> fixed(std::vector<Form> forms);

// The model's inputs and outputs have the order of the part's.
TfliteParts::File write_part(const Part& part, const std::vector<Form>& inputs);

}  // namespace marquet::delegate
