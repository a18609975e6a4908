#include "formats/onnx/composer.hpp"

#include <algorithm>
#include <numeric>

#include "graph/names.hpp"

namespace marquet::onnx {

TensorType without_shape(TensorType type) {
  type.ranked = false;
  type.shape.clear();
  return type;
}

Draft::Draft(Draft& outer, bool vague)
    : builder(graph, outer.builder.limits()), outer_(&outer), vague_(vague || outer.vague_) {
  builder.set_source(outer.builder.source());
}

ValueId Draft::capture(const Draft& owner, ValueId value) {
  if (&owner == this) return value;
  const ValueId outside = outer_->capture(owner, value);
  if (const auto found = captures_.find(outside); found != captures_.end()) return found->second;
  const Value& model = outer_->graph.values[outside];
  const ValueId inside = model.constant ? builder.constant(model.constant, model.type.quantization)
                                        : builder.value(vague_ ? without_shape(model.type) : model.type);
  graph.values[inside].name = model.name;
  return captures_[outside] = inside;
}

Values Draft::captured() const {
  Values values;
  for (const auto& [outside, inside] : captures_) {
    if (graph.constant(inside) == nullptr) values.push_back(outside);
  }
  return values;
}

std::shared_ptr<const Graph> Draft::finish(const Values& captures) {
  for (const ValueId outside : captures) graph.inputs.push_back(capture(outside));
  return std::make_shared<const Graph>(std::move(graph));
}

int Composer::rank(ValueId x) const {
  const Value& value = draft_.graph.values[x];
  if (!value.type.ranked)
    unsupported("the rank of {} must be known before a run", Quoted{name_of(draft_.graph, x)});
  return value.type.rank();
}

int64_t Composer::known_size(ValueId x, int64_t axis) const {
  const TensorType& known = draft_.graph.type(x);
  return known.ranked ? known.shape[normalize_axis(axis, known.rank())] : kUnknown;
}

ValueId Composer::integer(int64_t value) {
  return draft_.builder.constant(Tensor::copy_of(TensorView(DType::kInt64, &value, {})));
}

ValueId Composer::floats(const Reals& values) {
  Tensor tensor(DType::kFloat32, {std::ssize(values)});
  std::copy(values.begin(), values.end(), tensor.mutable_data<float>().begin());
  return draft_.builder.constant(std::move(tensor));
}

Values Composer::add_node(Node node, size_t outputs) {
  while (!node.inputs.empty() && node.inputs.back() == kNone && node.bodies.empty()) node.inputs.pop_back();
  try {
    return draft_.builder.add(std::move(node), std::vector<TensorType>(outputs));
  } catch (const Error& error) {
    throw LabelledError{fault_of(error), error.what()};
  }
}

Values Composer::op_with_outputs(size_t outputs, Op code, Values inputs, Attributes attributes) {
  Node node;
  node.become(code);
  node.inputs = std::move(inputs);
  node.attributes = std::move(attributes);
  return add_node(std::move(node), outputs);
}

ValueId Composer::op(Op code, Values inputs, Attributes attributes) {
  return op_with_outputs(1, code, std::move(inputs), std::move(attributes))[0];
}

ValueId Composer::cast(ValueId x, DType to) {
  return x == kNone || dtype(x) == to ? x : op(Op::kCast, {x}, {{"to", static_cast<int64_t>(to)}});
}

ValueId Composer::reduce(Op code, ValueId x, ValueId axes, bool keep_axes) {
  Attributes attributes{{"keepdims", int64_t{keep_axes}}};
  if (axes != kNone && type(axes).count() <= 0) attributes.emplace_back("noop_with_empty_axes", int64_t{1});
  return op(code, {x, axes}, std::move(attributes));
}

ValueId Composer::pool_whole(Op reduction, ValueId x) {
  return op(reduction, {x, axes_from(x, 2)},
            {{"keepdims", int64_t{1}}, {"noop_with_empty_axes", int64_t{1}}, {"pools", int64_t{1}}});
}

ValueId Composer::size(ValueId x, int64_t axis) {
  const int64_t known = known_size(x, axis);
  return known != kUnknown ? integers({known}) : gather(shape(x), integers({axis}));
}

ValueId Composer::axes_from(ValueId x, int64_t first) {
  if (!type(x).ranked) return op(Op::kRange, {integer(first), op(Op::kSize, {shape(x)}), integer(1)});
  require(rank(x) >= first, "the input needs at least {} axes, but has shape {}", first, type(x).shape);
  Ints axes(rank(x) - first);
  std::iota(axes.begin(), axes.end(), first);
  return integers(axes);
}

ValueId Composer::range(ValueId count) {
  return op(Op::kRange, {scalar_like(count, 0), as_scalar(count), scalar_like(count, 1)});
}

ValueId Composer::reshape_like(ValueId x, ValueId model) {
  return op(Op::kReshape, {x, shape(model)}, {{"allowzero", int64_t{1}}});
}

ValueId Composer::as_scalar(ValueId x) {
  return x == kNone || (type(x).ranked && rank(x) == 0) ? x : reshape(x, {});
}

ValueId Composer::flattened(ValueId x) {
  return x == kNone || (type(x).ranked && rank(x) == 1) ? x : reshape(x, {-1});
}

ValueId Composer::unsqueeze(ValueId x, const Ints& axes) {
  return axes.empty() ? x : op(Op::kUnsqueeze, {x, integers(axes)});
}

ValueId Composer::move_axis(ValueId x, int64_t from, int64_t to) {
  if (from == to) return x;
  Ints order(rank(x));
  std::iota(order.begin(), order.end(), 0);
  const int source = normalize_axis(from, rank(x));
  const int target = normalize_axis(to, rank(x));
  order.erase(order.begin() + source);
  order.insert(order.begin() + target, source);
  return transpose(x, std::move(order));
}

ValueId Composer::slice(ValueId x, int64_t axis, ValueId start, ValueId end) {
  return op(Op::kSlice, {x, start, end, integers({axis})});
}

}  // namespace marquet::onnx
