#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "marquet/error.hpp"

namespace marquet {

struct NodeInfo {
  std::string name;
  std::string op;
  std::vector<std::string> inputs;  // Tensor names; empty for an optional input that is left out.
  std::vector<std::string> outputs;
};

// Some or all nodes of a graph. Immutable, and cheap to copy.
class MARQUET_API Subgraph {
 public:
  // In an order in which they can run.
  const std::vector<NodeInfo>& nodes() const;
  // The tensors that it reads and does not make, constants aside.
  const std::vector<std::string>& inputs() const;
  // The tensors that it makes and that are read outside it or are outputs of the graph.
  const std::vector<std::string>& outputs() const;

  // Groups the nodes that `wanted` accepts into the fewest subgraphs such that no path through the whole
  // graph leaves one and comes back. They come in an order in which they can run, and always the same.
  std::vector<Subgraph> select(const std::function<bool(const NodeInfo&)>& wanted) const;

  struct Impl;
  explicit Subgraph(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

 private:
  std::shared_ptr<const Impl> impl_;
};

}  // namespace marquet
