#include "compile/select/window_orders.hpp"

#include <algorithm>

#include "ops/geometry/windows.hpp"

namespace marquet {
namespace {

bool lies_in(const Sizes& shape, Order written, Order wanted) {
  return written == wanted || strides_fit(shape, dense_strides(shape, written), wanted, 0);
}

// The order that most of the inputs' bytes already have. An append keeps the order of the cache that it
// extends.
Order concat_order(const Selection& selection, const Node& node) {
  if (std::ranges::count(selection.updates, node.outputs[0], &Update::joined) != 0) return {};
  std::vector<Order> orders;
  for (const ValueId input : node.inputs) {
    if (!selection.is_constant(input) && std::ranges::count(orders, selection.orders[input]) == 0)
      orders.push_back(selection.orders[input]);
  }
  if (orders.size() <= 1) return orders.empty() ? Order() : orders[0];
  Order best;
  Size most = -1;
  for (const Order order : orders) {
    Size bytes = 0;
    for (const ValueId input : node.inputs) {
      if (!selection.is_constant(input) && lies_in(selection.shapes[input], selection.orders[input], order))
        bytes = bytes + selection.bytes_of(input);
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
Order order_for_reshape(const Sizes& from, Order written, const Sizes& to) {
  Dims group_start(from.size());
  Size from_count = 1;
  Size to_count = 1;
  size_t next = 0;
  for (int64_t axis = 0, start = 0; axis < std::ssize(from); ++axis) {
    if (from_count == to_count) start = axis;
    group_start[axis] = start;
    from_count = from_count * from[axis];
    while (to_count < from_count) to_count = to_count * to[next++];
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
Order order_with_strides(const Sizes& shape, const Sizes& strides) {
  if (strides_fit(shape, strides, {}, 0)) return {};
  const Order channels_last = Order::channels_last(static_cast<int>(shape.size()));
  return strides_fit(shape, strides, channels_last, 0) ? channels_last : order_of(shape, strides);
}

}  // namespace

Step window_step(const Selection& selection, NodeId id) {
  const Node& node = selection.graph.nodes[id];
  const std::vector<Order>& orders = selection.orders;
  Step step{.nodes = {id}};
  const size_t sources = node.op == Op::kConcat ? node.inputs.size() : 1;
  for (size_t i = 0; i < sources; ++i)
    step.inputs.push_back({node.inputs[i], orders[node.inputs[i]], kAllAxes});

  const Sizes& from = selection.shapes[node.inputs[0]];
  const Sizes& to = selection.shapes[node.outputs[0]];
  Order order = orders[node.inputs[0]];
  if (node.op == Op::kConcat) {
    order = concat_order(selection, node);
  } else if (node.op == Op::kTranspose) {
    const Sizes dense = dense_strides(from, order);
    Sizes strides;
    for (const int64_t axis : permutation_of(node, static_cast<int>(from.size())))
      strides.push_back(dense[axis]);
    order = order_with_strides(to, strides);
  } else if (node.def->is(kReshapes) && from != to) {
    std::optional<Sizes> strides = reshaped_strides(from, dense_strides(from, order), to);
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
