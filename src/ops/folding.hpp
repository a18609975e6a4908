#pragma once

// Lets whoever can run tuned kernels do the large folds, which the reference kernels would be slow at.

#include <functional>
#include <utility>

#include "graph/graph.hpp"

namespace marquet {

// Gives the outputs of a node whose inputs are all constant, or none to leave it to its reference kernel.
using Folder = std::function<std::vector<Tensor>(const Graph&, const Node&)>;

// While one lives, the thread's calls of fold() ask its folder first, unless that is empty.
class FoldingScope {
 public:
  explicit FoldingScope(Folder folder) : folder_(std::move(folder)), outer_(std::exchange(current, this)) {}
  FoldingScope(const FoldingScope&) = delete;
  FoldingScope& operator=(const FoldingScope&) = delete;
  ~FoldingScope() { current = outer_; }

  static std::vector<Tensor> results_of(const Graph& graph, const Node& node) {
    return current != nullptr && current->folder_ ? current->folder_(graph, node) : std::vector<Tensor>();
  }

 private:
  static inline thread_local const FoldingScope* current = nullptr;

  Folder folder_;
  const FoldingScope* outer_;
};

}  // namespace marquet
