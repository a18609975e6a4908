#pragma once

// The frame of every rewrite. A sweep offers each node to a rule, in order. The rule looks back at the nodes
// that make the inputs, which have been offered already, and may build a replacement. What nothing reads any
// more is dropped at once, so reader counts are always exact, and a sweep is linear if its rule looks at a
// bounded neighbourhood.

#include <functional>
#include <optional>

#include "ops/graph_builder.hpp"

namespace marquet {

class Rewriter {
 public:
  // Returns true if it has disposed of the node, by replace(), fold() or expand(). The node that is offered
  // is outside the graph, so it stays valid while the rule builds.
  using Rule = std::function<bool(Node&)>;

  Rewriter(Graph& rewritten, const Limits& limits, bool sensitive);

  void sweep(const Rule& rule);
  // Between sweeps, so that one which would find nothing can be left out.
  bool has_any(std::initializer_list<Op> ops) const;

  Graph& graph;
  const bool is_sensitive;  // Whether its outputs are, in the sense of exactness.hpp.
  // What it adds takes the offered node's name, is not offered in this sweep, and invalidates pointers to
  // nodes and references to types.
  GraphBuilder build;

  const TensorType& type(ValueId value) const { return graph.type(value); }
  // Null for inputs, constants and kNone, and if it is not this operator.
  const Node* producer(ValueId value) const;
  const Node* producer(ValueId value, Op op) const;
  // Whether exactly one operand reads it, and it is no output of the graph.
  bool has_one_reader(ValueId value) const { return readers_[value] == 1; }
  // The element of a constant that has just one and is not quantised.
  std::optional<double> scalar(ValueId value) const;

  // Makes the readers of the node's outputs read these. The names of the nodes that fall away go to the node
  // that makes the first, if the rule has just built it. Returns true.
  bool replace(Node& node, std::span<const ValueId> values);
  bool replace(Node& node, ValueId value) { return replace(node, std::span(&value, 1)); }
  // Changes an input of the offered node, which absorbs the nodes that fall away.
  void rewire(Node& node, size_t input, ValueId value);
  // Adds what its shape rule can't tell to the type of an output of the offered node.
  void fix_size(ValueId output, int axis, int64_t size);
  // Makes constants of the outputs of a node for which can_fold() holds. Returns false if its kernel fails:
  // that is for a run to report, if one ever gets there. Throws LimitExceeded past `folded_bytes`.
  bool fold(Node& node);
  // Puts nodes that define the same outputs in the node's place, and offers them next. Returns true.
  bool expand(Node& node, std::vector<Node> nodes);
  // Builds a node like `model`, of its name and declared quantisation, on other inputs.
  ValueId rebuild(const Node& model, std::vector<ValueId> inputs);

  // Counts a new constant against `folded_bytes`, unless it would pass that.
  bool spend(int64_t bytes);

 private:
  void offer(Node& node, const Rule& rule);
  void catch_up();
  void count_readers(const Node& node);
  void refresh(Node& node);
  bool is_unread(const Node& node) const;
  void bequeath(Node& node, Node* heir);
  void release(std::vector<ValueId> values, Node* heir);

  int64_t folded_bytes_ = 0;
  int64_t widened_bytes_ = 0;
  std::vector<Node> offered_;
  std::vector<Node> expanded_;  // What comes before the next of those, the first last.
  size_t first_built_ = 0;      // Of the nodes that the current rule has added.
  std::vector<bool> dropped_;   // By node; the rest are by value.
  std::vector<int32_t> readers_;
  std::vector<NodeId> producers_;
  std::vector<ValueId> replacements_;
  std::vector<bool> better_known_;  // Its readers' shape rules may now tell more.
  // The first outputs of nodes whose rule has refused their operands. Rewrites and kernels rely on the rule,
  // so none sees such a node. It may lie in a branch that never runs, so the fault is left for the run to
  // report.
  std::vector<bool> faulty_;
};

// Whether every operand is a float that is not quantised.
bool is_plain_float(const Graph& graph, const Node& node);

}  // namespace marquet
