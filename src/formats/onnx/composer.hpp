#pragma once

#include <map>
#include <string>
#include <vector>

#include "ops/graph_builder.hpp"

namespace marquet::onnx {

using Values = std::vector<ValueId>;

// An error that already starts with its node's label.
struct LabelledError {
  Fault fault;
  std::string message;
};

// A graph under construction: the model's, or a control-flow body.
class Draft {
 public:
  explicit Draft(const Limits& limits) : builder(graph, limits) {}
  // A body inside `outer`. A vague one, and all inside it, takes no shapes from the values that it captures.
  Draft(Draft& outer, bool vague);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  // This graph's form of a value of `owner`, which is this graph or one around it.
  ValueId capture(const Draft& owner, ValueId value);
  // Of a value of the graph just outside.
  ValueId capture(ValueId value) { return capture(*outer_, value); }
  // The values of the graph just outside that this one reads, constants aside.
  Values captured() const;
  // Gives up the graph, with a further input for each of these values of the graph just outside.
  std::shared_ptr<const Graph> finish(const Values& captures);

  bool vague() const { return vague_; }

  Graph graph;
  GraphBuilder builder;

 private:
  Draft* outer_ = nullptr;
  bool vague_ = false;
  std::map<ValueId, ValueId> captures_;  // From the outer graph's ids.
};

// The type without its shape.
TensorType without_shape(TensorType type);

// Shorthand for writing expansions. Sizes are int64 vectors, and are constants where they are known, so one
// expansion serves both fixed and open shapes. A node that its operator refuses throws LabelledError.
class Composer {
 public:
  explicit Composer(Draft& draft) : draft_(draft) {}

  Draft& draft() const { return draft_; }
  TensorType type(ValueId x) const { return draft_.graph.type(x); }
  DType dtype(ValueId x) const { return draft_.graph.type(x).real_dtype(); }
  // Throws Unsupported when the rank is open.
  int rank(ValueId x) const;
  // kUnknown when the size or the rank is open. The axis may count from the end.
  int64_t known_size(ValueId x, int64_t axis) const;
  // Null unless it is one.
  const Constant* constant_of(ValueId x) const { return draft_.graph.constant(x); }

  ValueId constant(ConstantPtr constant) { return draft_.builder.constant(std::move(constant)); }
  ValueId scalar(DType dtype, double value) { return draft_.builder.scalar(dtype, value); }
  ValueId scalar_like(ValueId x, double value) { return scalar(dtype(x), value); }
  ValueId integer(int64_t value);
  ValueId integers(const Ints& values) { return draft_.builder.integers(values); }
  ValueId floats(const Reals& values);

  Values add_node(Node node, size_t outputs);
  Values op_with_outputs(size_t outputs, Op code, Values inputs, Attributes attributes = {});
  ValueId op(Op code, Values inputs, Attributes attributes = {});

  // These four return `a` when `b` is kNone.
  ValueId add(ValueId a, ValueId b) { return b == kNone ? a : op(Op::kAdd, {a, b}); }
  ValueId sub(ValueId a, ValueId b) { return b == kNone ? a : op(Op::kSub, {a, b}); }
  ValueId mul(ValueId a, ValueId b) { return b == kNone ? a : op(Op::kMul, {a, b}); }
  ValueId div(ValueId a, ValueId b) { return b == kNone ? a : op(Op::kDiv, {a, b}); }
  ValueId scaled(ValueId x, double factor) { return factor == 1 ? x : mul(x, scalar_like(x, factor)); }
  ValueId shifted(ValueId x, double term) { return term == 0 ? x : add(x, scalar_like(x, term)); }
  ValueId where(ValueId condition, ValueId a, ValueId b) { return op(Op::kWhere, {condition, a, b}); }
  // Passes kNone on, as do as_scalar() and flattened().
  ValueId cast(ValueId x, DType to);
  // A float of fewer than 32 bits as float32, and anything else as it is.
  ValueId widened(ValueId x) { return x != kNone && is_small_float(dtype(x)) ? cast(x, DType::kFloat32) : x; }
  ValueId reduce(Op code, ValueId x, ValueId axes, bool keep_axes = true);
  // Reduces the axes after the batch and the channels, none of which may be empty.
  ValueId pool_whole(Op reduction, ValueId x);

  ValueId shape(ValueId x) { return op(Op::kShape, {x}); }
  // One axis's size, as a vector of one.
  ValueId size(ValueId x, int64_t axis);
  // The axes of x from `first` on.
  ValueId axes_from(ValueId x, int64_t first);
  // 0, 1, ... up to a count that has one element.
  ValueId range(ValueId count);
  ValueId filled(ValueId sizes, ValueId element) { return op(Op::kConstantOfShape, {sizes, element}); }

  // A size of 0 copies the input's.
  ValueId reshape(ValueId x, const Ints& sizes) { return op(Op::kReshape, {x, integers(sizes)}); }
  ValueId reshape_like(ValueId x, ValueId model);
  ValueId as_scalar(ValueId x);
  ValueId flattened(ValueId x);
  ValueId unsqueeze(ValueId x, const Ints& axes);
  ValueId squeeze(ValueId x, int64_t axis) { return op(Op::kSqueeze, {x, integers({axis})}); }
  ValueId transpose(ValueId x, Ints order) { return op(Op::kTranspose, {x}, {{"perm", std::move(order)}}); }
  ValueId move_axis(ValueId x, int64_t from, int64_t to);
  ValueId concat(Values parts, int64_t axis = 0) {
    return op(Op::kConcat, std::move(parts), {{"axis", axis}});
  }
  ValueId gather(ValueId x, ValueId index, int64_t axis = 0) {
    return op(Op::kGather, {x, index}, {{"axis", axis}});
  }
  ValueId slice(ValueId x, int64_t axis, ValueId start, ValueId end);

 private:
  Draft& draft_;
};

}  // namespace marquet::onnx
