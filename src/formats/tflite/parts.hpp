#pragma once

// The import of a file that the TFLite delegate has written for a part of an interpreter's graph.

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "formats/import.hpp"

namespace marquet::tflite {

// What the tensors' `external_buffer` fields stand for, counting from 1.
using ExternalBuffers = std::span<const std::shared_ptr<const StoredBytes>>;

struct Verdict {
  std::string kind;
  std::string refusal;  // It starts with an operator's kind. Empty if the operator was translated.
  size_t nodes = 0;     // How many the graph has after it.
};

// With a `survey`, it gives each operator of the signature's subgraph a verdict, and the model can't be run.
ImportedModel import_part(const FileBytes& file, const ImportOptions& options, ExternalBuffers external,
                          std::vector<Verdict>* survey);

// A subgraph's inputs and outputs, as unchecked tensor indices.
using SubgraphPorts = std::pair<std::vector<int32_t>, std::vector<int32_t>>;
std::vector<SubgraphPorts> subgraph_ports(std::span<const std::byte> file);

}  // namespace marquet::tflite
