#pragma once

// Gives the results of nodes symbolic shapes and elements. The commonest operators have rules here. For any
// other, the trace calls the operator's own shape rule or reference kernel for each new shape. Equal calls
// are made once, so a model's repeated layers cost no more than one.

#include <map>
#include <optional>

#include "compile/select/selection.hpp"

namespace marquet {

// Whether the type's elements could be sizes.
bool holds_sizes(const TensorType& type);
// As traced_elements() gives them.
Ints elements_of(const Constant& constant);
// Those of all outputs of a node that has been folded.
Ints elements_of(const Graph& graph, const Node& node);

// Needs the scope of the selection's trace. The node's rule must have passed at the shape that is being
// traced.
class SizeRules {
 public:
  SizeRules(Selection& selection, const Limits& limits) : selection_(selection), limits_(limits) {}

  // Sets the shapes of the node's outputs, with guards that fail wherever its rule would.
  void trace_shapes(const Node& node);
  // Sets the elements of the outputs of a node that has been folded. They must be traceable.
  void trace_elements(const Node& node);

  // Whether the value is computed from sizes that are still open.
  bool varies(ValueId value) const;

 private:
  const Graph& graph() const { return selection_.graph; }
  const Sizes& shape(ValueId value) const { return selection_.shapes[value]; }
  Sizes elements(ValueId value) const;

  std::optional<Sizes> known_shape(const Node& node) const;
  std::optional<Sizes> reshaped(const Node& node) const;
  std::optional<Sizes> multiplied(const Node& node) const;
  Sizes joined(const Node& node) const;
  bool trace_slice(const Node& node);
  void call_rule(const Node& node);
  void identify(const Node& node, std::span<const Size> results) const;

  std::optional<Sizes> known_elements(const Node& node) const;
  std::optional<Sizes> moved(const Node& node) const;
  std::optional<Sizes> combined(const Node& node) const;

  enum class Wanted : uint8_t { kShapes, kElements };
  // The results, and whether this is the first such call.
  std::pair<Sizes, bool> call(const Node& node, Wanted wanted);

  Selection& selection_;
  const Limits& limits_;
  std::map<std::pair<Ints, Attributes>, Sizes> calls_;
};

}  // namespace marquet
