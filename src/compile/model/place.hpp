#pragma once

// The place stage: a backend for each node.

#include <string>
#include <vector>

#include "compile/compiler.hpp"

namespace marquet {

struct Refusal {
  BackendId backend;
  std::string reason;
};

struct Assignment {
  BackendId backend = kNone;  // kNone for shape arithmetic, which folds away before any backend sees it.
  bool pinned = false;
  std::vector<Refusal> refusals;
};

// Throws InvalidInput for a pin that matches no node of this graph or its bodies.
void check_pins(const Graph& graph, const Options& options);

// Whether each value follows from constants and shapes alone, and quickly enough to be folded.
std::vector<bool> find_shape_arithmetic(const Graph& graph, const Limits& limits);

// One assignment per node. First decomposes the nodes that a preferred backend refuses whole but takes in
// parts. Throws one Unsupported, with each backend's reason, for all the nodes that none can run.
std::vector<Assignment> place(Graph& graph, const Compiler& compiler);

// Records a refusal by the node's present backend, and moves it to the best that has not refused it.
void place_again(const Graph& graph, const Node& node, const std::string& reason, const Compiler& compiler,
                 Assignment& assignment);

}  // namespace marquet
