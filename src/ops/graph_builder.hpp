#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "marquet/options.hpp"
#include "ops/op.hpp"

namespace marquet {

// Appends checked, typed nodes to a graph, for importers, decompositions and rewrites. A node with a small
// result that can be folded becomes constants at once, so shape arithmetic on known shapes leaves no nodes.
// Adding may move the graph's values and nodes: hold ids, not references. A call that throws adds nothing.
class GraphBuilder {
 public:
  GraphBuilder(Graph& graph, const Limits& limits) : graph_(graph), limits_(limits) {}

  Graph& graph() const { return graph_; }
  const Limits& limits() const { return limits_; }
  // By value, so that it outlasts later calls.
  TensorType type(ValueId value) const { return graph_.type(value); }

  // Nodes added from now on take this name: that of the file's node which they come from.
  void set_source(std::string name) { source_ = std::move(name); }
  const std::string& source() const { return source_; }

  // A value that the caller will define, as a state's `before` for instance.
  ValueId value(TensorType type, std::string name = {});
  ValueId input(TensorType type, std::string name = {});
  ValueId constant(ConstantPtr constant, QuantizationPtr quantization = nullptr);
  ValueId constant(Tensor tensor, QuantizationPtr quantization = nullptr);
  // Of rank 0.
  ValueId scalar(DType dtype, double value);
  // An int64 vector.
  ValueId integers(const Ints& values);

  ValueId op(Op op, std::vector<ValueId> inputs, Attributes attributes = {});
  // The output takes the dtype and quantisation of `like`, if that is quantised.
  ValueId op_as(const TensorType& like, Op op, std::vector<ValueId> inputs, Attributes attributes = {});
  std::vector<ValueId> op_with_outputs(size_t outputs, Op op, std::vector<ValueId> inputs,
                                       Attributes attributes = {});
  // The general form. The node has its operator, and no outputs yet: it gets one for each of `like`.
  std::vector<ValueId> add(Node node, const std::vector<TensorType>& like);

  // Gives the value this name or, if it has another, makes an Identity of it that does.
  ValueId named(ValueId value, const std::string& name);

 private:
  Graph& graph_;
  Limits limits_;
  std::string source_;
};

}  // namespace marquet
