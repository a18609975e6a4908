#pragma once

// The one graph that every format becomes. It is plain data: each value is defined once, by being an input,
// a constant or a node's output, and nodes stand in an order in which they can run.

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/constant.hpp"
#include "graph/op_code.hpp"
#include "graph/type.hpp"
#include "marquet/attribute.hpp"

namespace marquet {

struct Graph;
struct OpDef;

using ValueId = int32_t;
using NodeId = int32_t;
// An optional operand that is left out, or no node.
inline constexpr int32_t kNone = -1;

// A list attribute: {"pads", Ints{1, 1}}.
using Ints = std::vector<int64_t>;
using Reals = std::vector<double>;

struct Value {
  std::string name;  // The file's, or empty for one that an importer or a rewrite made.
  TensorType type;
  ConstantPtr constant;
};

struct Node {
  Op op = Op::kCustom;  // That of `def`.
  const OpDef* def = nullptr;
  std::string name;
  std::vector<std::string> sources;  // The file's nodes that it does the work of, besides `name`.
  std::vector<ValueId> inputs;       // May hold kNone.
  std::vector<ValueId> outputs;      // Never hold kNone.
  Attributes attributes;
  std::vector<std::shared_ptr<const Graph>> bodies;  // They read nothing but their own inputs.

  // kNone past the end.
  ValueId input(size_t index) const { return index < inputs.size() ? inputs[index] : kNone; }

  // Sets `op` and `def`.
  void become(Op code);
  void become(const OpDef& definition);
  std::string_view op_name() const;

  // Null unless the node gives it.
  const Attribute* attribute(std::string_view key) const;
  // The node's value, or else its operator's default. `otherwise` is for a default that depends on the
  // operands.
  int64_t integer(std::string_view key, int64_t otherwise = 0) const;
  double real(std::string_view key, double otherwise = 0) const;
  std::string_view text(std::string_view key) const;
  // Empty when absent.
  std::span<const int64_t> integers(std::string_view key) const;
  std::span<const double> reals(std::string_view key) const;
  void set(std::string_view key, Attribute value);

  // Takes over the names of a node that it replaces or swallows.
  void absorb(const Node& other);
  // As errors start: Conv "stem/conv1".
  std::string label() const;
};

// A tensor that lasts between runs: `before` is defined when a run starts, and the next gets `after`.
struct State {
  ValueId before = kNone;
  ValueId after = kNone;
  Tensor initial;
};

struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;  // Any values: inputs, constants and repeats too.
  std::vector<State> states;     // In the outermost graph alone.
  // Nodes of the file that were folded to constants while the graph was built. Pins may name them.
  std::vector<std::string> folded_names;

  const TensorType& type(ValueId value) const { return values[value].type; }
  // Null for kNone too.
  const Constant* constant(ValueId value) const {
    return value == kNone ? nullptr : values[value].constant.get();
  }
};

// Who makes and who reads each value, as the graph stood when this was made.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  // kNone for inputs and constants.
  NodeId producer(ValueId value) const { return producers_[value]; }
  // In order, and once for each operand that is this value.
  std::span<const NodeId> consumers(ValueId value) const {
    return {consumers_.data() + starts_[value], consumers_.data() + starts_[value + 1]};
  }
  // Whether it is an output of the graph or a state's next value.
  bool is_output(ValueId value) const { return outputs_[value]; }

 private:
  std::vector<NodeId> producers_;
  std::vector<int32_t> starts_;
  std::vector<NodeId> consumers_;
  std::vector<bool> outputs_;
};

// Throws InvalidModel if a value is read before it is defined, is defined twice or doesn't exist.
void verify(const Graph& graph);

// One line per node, for people.
std::string print(const Graph& graph);

}  // namespace marquet
