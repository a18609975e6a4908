#include "compile/select/window_orders.hpp"

#include <algorithm>

#include "ops/geometry/windows.hpp"

namespace marquet {
namespace {

bool lies_in(const Shape& shape, Order written, Order wanted) {
  return written == wanted || strides_fit(shape, dense_strides(shape, written), wanted, 0);
}

// The order that most of the inputs' bytes already have.
Order concat_order(const Graph& graph, const Node& node, std::span<const Order> orders) {
  std::vector<Order> tried;
  Order best;
  int64_t most = -1;
  for (const ValueId candidate : node.inputs) {
    const Order order = orders[candidate];
    if (graph.constant(candidate) || std::find(tried.begin(), tried.end(), order) != tried.end()) continue;
    tried.push_back(order);
    int64_t bytes = 0;
    for (const ValueId input : node.inputs) {
      if (!graph.constant(input) && lies_in(graph.type(input).shape, orders[input], order)) {
        bytes += graph.type(input).bytes();
      }
    }
    if (bytes > most) {
      most = bytes;
      best = order;
    }
  }
  return best;
}

// The order nearest to `written` in which the reshape is a view: the axes that it merges stand together,
// and each such group stands where its last axis stood. A channel shuffle thus stays channels-last.
Order order_for_reshape(const Shape& from, Order written, const Shape& to) {
  Dims group_start(from.size());
  int64_t from_count = 1;
  int64_t to_count = 1;
  size_t next = 0;
  for (int64_t axis = 0, start = 0; axis < std::ssize(from); ++axis) {
    if (from_count == to_count) start = axis;
    group_start[axis] = start;
    from_count *= from[axis];
    while (to_count < from_count) to_count *= to[next++];
  }
  Dims axes;
  for (size_t place = 0; place < from.size(); ++place) {
    const int axis = written[place];
    if (axis + 1 < std::ssize(from) && group_start[axis + 1] == group_start[axis]) continue;
    for (int64_t member = group_start[axis]; member <= axis; ++member) axes.push_back(member);
  }
  return Order(axes);
}

// Where an axis of size 1 stands changes no address, but a channels-last tensor should still say that it is.
Order order_with_strides(const Shape& shape, const Dims& strides) {
  if (strides_fit(shape, strides, {}, 0)) return {};
  const Order channels_last = Order::channels_last(static_cast<int>(shape.size()));
  return strides_fit(shape, strides, channels_last, 0) ? channels_last : order_of(shape, strides);
}

}  // namespace

Step window_step(const Graph& graph, NodeId id, std::span<const Order> orders) {
  const Node& node = graph.nodes[id];
  Step step{.nodes = {id}};
  const size_t sources = node.op == Op::kConcat ? node.inputs.size() : 1;
  for (size_t i = 0; i < sources; ++i)
    step.inputs.push_back({node.inputs[i], orders[node.inputs[i]], kAllAxes});

  const Shape& from = graph.type(node.inputs[0]).shape;
  const Shape& to = graph.type(node.outputs[0]).shape;
  Order order = orders[node.inputs[0]];
  if (node.op == Op::kConcat) {
    order = concat_order(graph, node, orders);
  } else if (node.op == Op::kTranspose) {
    const Dims dense = dense_strides(from, order);
    Dims strides;
    for (const int64_t axis : permutation_of(node, static_cast<int>(from.size())))
      strides.push_back(dense[axis]);
    order = order_with_strides(to, strides);
  } else if (node.def->is(kReshapes) && from != to) {
    std::optional<Dims> strides = reshaped_strides(from, dense_strides(from, order), to);
    if (!strides) {
      step.inputs[0] = {node.inputs[0], order_for_reshape(from, order, to)};
      strides = reshaped_strides(from, dense_strides(from, step.inputs[0].order), to);
    }
    order = order_with_strides(to, strides.value());
  }
  for (const ValueId output : node.outputs) step.outputs.push_back({output, order, kAllAxes});
  return step;
}

}  // namespace marquet
