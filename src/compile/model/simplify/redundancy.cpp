// Rewrites that remove work which changes nothing, or has been done already.

#include <algorithm>
#include <bit>
#include <cmath>

#include "compile/model/simplify/rules.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/pad.hpp"
#include "ops/geometry/resize.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet {
namespace {

bool all_equal(std::span<const int64_t> values, int64_t wanted) {
  return std::all_of(values.begin(), values.end(), [=](int64_t value) { return value == wanted; });
}

bool keeps_elements(const Graph& graph, const Node& node) {
  const TensorType& input = graph.type(node.inputs[0]);
  const TensorType& output = graph.type(node.outputs[0]);
  const Op op = node.op;
  const bool same_shape = input.is_static() && output.ranked && input.shape == output.shape;
  if (op == Op::kIdentity || op == Op::kReinterpret || op == Op::kRequantize || op == Op::kCast) return true;
  if (node.def->is(kReshapes) || op == Op::kExpand || op == Op::kTile) return same_shape;
  if (op == Op::kConcat) return node.inputs.size() == 1;
  if (op == Op::kSlice) {
    const Constant* steps = graph.constant(node.input(4));
    return same_shape && (node.input(4) == kNone || (steps && all_equal(integers_of(*steps), 1)));
  }
  if (op == Op::kTranspose && input.ranked) {
    const Dims order = permutation_of(node, input.rank());
    return std::is_sorted(order.begin(), order.end());
  }
  if (op == Op::kResize) {
    const auto is_known = [&](ValueId value) { return value == kNone || graph.constant(value) != nullptr; };
    const auto is_usual = [](int64_t size) { return size > 0 && size <= 1 << 16; };
    if (!same_shape || !std::all_of(input.shape.begin(), input.shape.end(), is_usual) ||
        !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_known))
      return false;
    const std::vector<ResizeFilter> filters = resize_filters_of(graph, node);
    return std::all_of(filters.begin(), filters.end(),
                       [](const ResizeFilter& filter) { return filter.identity; });
  }
  if (op != Op::kPad || !output.ranked) return false;
  const std::optional<Padding> padding = padding_of(graph, node);
  return padding && all_equal(padding->before, 0) && all_equal(padding->after, 0);
}

// Whether the input's partner is a neutral element that adds no axes.
bool has_neutral_partner(const Rewriter& rewriter, const Node& node, size_t input) {
  const Op op = node.op;
  const bool adds = op == Op::kAdd || (input == 0 && op == Op::kSub);
  if (!adds && op != Op::kMul && (input != 0 || (op != Op::kDiv && op != Op::kPow))) return false;
  const ValueId partner = node.inputs[1 - input];
  return rewriter.scalar(partner) == (adds ? 0 : 1) &&
         rewriter.type(partner).rank() <= rewriter.type(node.inputs[input]).rank();
}

// Whether it adds 0 to a float, or subtracts -0.
bool clears_negative_zero(const Rewriter& rewriter, const Node& node, size_t input) {
  const std::optional<double> partner = rewriter.scalar(node.inputs[1 - input]);
  return is_float(rewriter.type(node.outputs[0]).dtype) && partner == 0 &&
         std::signbit(*partner) == (node.op == Op::kSub);
}

// The first of the node's first two inputs that is stored as its output is and passes the test, or kNone.
template <class Test>
ValueId find_unchanged_input(const Rewriter& rewriter, const Node& node, Test is_unchanged) {
  if (node.outputs.size() != 1) return kNone;
  for (size_t input = 0; input < std::min<size_t>(node.inputs.size(), 2); ++input) {
    const ValueId value = node.inputs[input];
    if (value != kNone && same_quantization(rewriter.type(value), rewriter.type(node.outputs[0])) &&
        is_unchanged(input))
      return value;
  }
  return kNone;
}

struct Hasher {
  uint64_t state = 0;

  void operator()(int64_t value) { state = (std::rotl(state, 23) ^ value) * 0x9E3779B97F4A7C15 + 1; }
  void operator()(double value) { (*this)(std::bit_cast<int64_t>(value)); }
  void operator()(const std::string& text) { (*this)(static_cast<int64_t>(std::hash<std::string>{}(text))); }
  template <class T>
  void operator()(const std::vector<T>& list) {
    for (const T item : list) (*this)(item);
  }
};

uint64_t hash_of(const Node& node) {
  Hasher hasher;
  hasher(static_cast<int64_t>(node.op));
  for (const ValueId input : node.inputs) hasher(int64_t{input});
  for (const auto& attribute : node.attributes) std::visit(hasher, attribute.second);
  return hasher.state;
}

std::string_view bytes_of(const Constant& constant) {
  return {reinterpret_cast<const char*>(constant.bytes()),
          static_cast<size_t>(constant.count() * dtype_size(constant.dtype()))};
}

uint64_t hash_of(const Constant& constant) {
  Hasher hasher{std::hash<std::string_view>()(bytes_of(constant))};
  hasher(static_cast<int64_t>(constant.dtype()));
  hasher(constant.shape());
  return hasher.state;
}

bool are_equal(const Constant& a, const Constant& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && bytes_of(a) == bytes_of(b);
}

bool compute_alike(const Graph& graph, const Node& a, const Node& b) {
  const auto stored_alike = [&](ValueId first, ValueId second) {
    const TensorType& x = graph.type(first);
    const TensorType& y = graph.type(second);
    return same_quantization(x, y) &&
           (!x.quantization || x.quantization->rounding == y.quantization->rounding);
  };
  return a.def == b.def && a.inputs == b.inputs && a.attributes == b.attributes &&
         std::equal(a.outputs.begin(), a.outputs.end(), b.outputs.begin(), b.outputs.end(), stored_alike);
}

}  // namespace

bool remove_no_op(Rewriter& rewriter, Node& node) {
  const ValueId value = find_unchanged_input(rewriter, node, [&](size_t input) {
    return (input == 0 && keeps_elements(rewriter.graph, node)) ||
           (has_neutral_partner(rewriter, node, input) && !clears_negative_zero(rewriter, node, input));
  });
  return value != kNone && rewriter.replace(node, value);
}

bool remove_added_zero(Rewriter& rewriter, Node& node) {
  const ValueId value = find_unchanged_input(
      rewriter, node, [&](size_t input) { return has_neutral_partner(rewriter, node, input); });
  return value != kNone && rewriter.replace(node, value);
}

bool CommonSubexpressions::merge(Rewriter& rewriter, Node& node) {
  constexpr int64_t kSmallBytes = 128;
  if (node.def->is(kRandom) || !node.bodies.empty() || node.def->context) return false;
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const ValueId value = node.inputs[input];
    const Constant* constant = rewriter.graph.constant(value);
    if (!constant || rewriter.type(value).quantization || rewriter.type(value).bytes() > kSmallBytes)
      continue;
    const ValueId first = constants_.try_emplace(hash_of(*constant), value).first;
    if (first != value && are_equal(*rewriter.graph.constant(first), *constant))
      rewriter.rewire(node, input, first);
  }
  ValueId& latest = results_.try_emplace(hash_of(node), kNone).first;
  const Node* twin = rewriter.producer(latest);
  if (!twin || !compute_alike(rewriter.graph, *twin, node)) {
    latest = node.outputs[0];
    return false;
  }
  rewriter.graph.nodes[twin - rewriter.graph.nodes.data()].absorb(node);
  return rewriter.replace(node, twin->outputs);
}

}  // namespace marquet
