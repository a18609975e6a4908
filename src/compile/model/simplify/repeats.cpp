#include "compile/model/simplify/repeats.hpp"

#include <algorithm>
#include <bit>

#include "compile/model/simplify/known_sizes.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet {
namespace {

using Pairs = Repeats::Pairs;

template <class Map>
Pairs mapped(Pairs pairs, Map map) {
  for (auto& [first, second] : pairs) std::tie(first, second) = std::pair(map(first), map(second));
  return pairs;
}

bool hold_in(const Constant& constant, int axis, const Pairs& pairs) {
  if (constant.dtype() != DType::kFloat32 && constant.dtype() != DType::kFloat16) return false;
  const int64_t inner = element_count(std::span(constant.shape()).subspan(axis + 1));
  const ConstantReader reader(constant);
  std::vector<float> block(constant.shape()[axis] * inner);
  for (int64_t start = 0; start < constant.count(); start += std::ssize(block)) {
    reader.read_floats(start, std::ssize(block), block.data());
    for (const auto& [first, second] : pairs) {
      const auto slice = block.begin() + first * inner;
      if (!std::equal(slice, slice + inner, block.begin() + second * inner)) return false;
    }
  }
  return true;
}

}  // namespace

bool Repeats::hold(ValueId value, int axis, Pairs pairs, int depth) {
  constexpr int kMostDepth = 24;
  const TensorType& type = rewriter_.type(value);
  std::erase_if(pairs, [](const auto& pair) { return pair.first == pair.second; });
  if (!type.ranked || type.quantization || depth > kMostDepth) return false;
  // A broadcast repeats what lacks the axis, or has one element on it.
  if (pairs.empty() || axis < 0 || type.shape[axis] == 1) return true;
  const auto fits = [&](const auto& pair) {
    return std::min(pair.first, pair.second) >= 0 && std::max(pair.first, pair.second) < type.shape[axis];
  };
  if (!std::ranges::all_of(pairs, fits)) return false;
  const auto [entry, is_new] = known_.try_emplace({value, axis, pairs}, false);
  if (!is_new) return entry->second;
  if (const Constant* constant = rewriter_.graph.constant(value))
    return entry->second = hold_in(*constant, axis, pairs);
  const Node* node = rewriter_.producer(value);
  const auto is_ranked = [&](ValueId input) { return input == kNone || rewriter_.type(input).ranked; };
  return entry->second = node && node->outputs.size() == 1 && !node->inputs.empty() &&
                         std::ranges::all_of(node->inputs, is_ranked) &&
                         follow(*node, axis, pairs, depth + 1);
}

bool Repeats::follow(const Node& node, int axis, const Pairs& pairs, int depth) {
  const Graph& graph = rewriter_.graph;
  const int rank = graph.type(node.outputs[0]).rank();
  const ValueId input = node.inputs[0];
  const auto from_the_end = [&](ValueId operand) {
    return operand == kNone || hold(operand, axis - rank + graph.type(operand).rank(), pairs, depth);
  };
  if (node.def->is(kElementwise)) return std::ranges::all_of(node.inputs, from_the_end);
  if (node.def->is(kReshapes)) return follow_reshape(node, axis, pairs, depth);
  switch (node.op) {
    case Op::kExpand:
      return from_the_end(input);
    case Op::kTile: {
      const int64_t period = graph.type(input).shape[axis];
      return period > 0 && hold(input, axis, mapped(pairs, [&](int64_t i) { return i % period; }), depth);
    }
    case Op::kTranspose:
      return hold(input, static_cast<int>(permutation_of(node, rank)[axis]), pairs, depth);
    case Op::kSlice: {
      const std::optional<AxisMask> cut = listed_axes(graph, node.input(3), rank);
      return cut && *cut != 0 && (*cut >> axis & 1) == 0 && from_the_end(input);
    }
    case Op::kConcat:
      return follow_concat(node, axis, pairs, depth);
    case Op::kGather: {
      const int along = normalize_axis(node.integer("axis"), graph.type(input).rank());
      const int index_rank = graph.type(node.inputs[1]).rank();
      if (axis >= along + index_rank) return from_the_end(input);
      if (axis != along || index_rank != 1 || !graph.constant(node.inputs[1])) return false;
      const Ints indices = integers_of(*graph.constant(node.inputs[1]));
      return hold(input, axis, mapped(pairs, [&](int64_t i) { return indices[i]; }), depth);
    }
    case Op::kGatherND:
      return axis == 0 && follow_gather_nd(node, pairs, depth);
    default:
      return false;
  }
}

bool Repeats::follow_concat(const Node& node, int axis, const Pairs& pairs, int depth) {
  const ValueId first = node.inputs[0];
  if (axis != normalize_axis(node.integer("axis"), rewriter_.type(first).rank()))
    return std::ranges::all_of(node.inputs, [&](ValueId input) { return hold(input, axis, pairs, depth); });
  const int64_t period = rewriter_.type(first).shape[axis];
  return period > 0 && std::ranges::count(node.inputs, first) == std::ssize(node.inputs) &&
         hold(first, axis, mapped(pairs, [&](int64_t i) { return i % period; }), depth);
}

bool Repeats::follow_reshape(const Node& node, int axis, const Pairs& pairs, int depth) {
  const ValueId input = node.inputs[0];
  const Shape& from = rewriter_.type(input).shape;
  const Shape& to = rewriter_.type(node.outputs[0]).shape;
  const int last = static_cast<int>(from.size()) - 1;
  if (node.op == Op::kUnsqueeze) {
    const std::optional<AxisMask> added = listed_axes(rewriter_.graph, node.inputs[1], std::ssize(to));
    return added && hold(input, axis - std::popcount(*added & ((AxisMask{1} << axis) - 1)), pairs, depth);
  }
  if (axis + 1 != std::ssize(to) || last < 0 || from[last] <= 0 || to.back() % from[last] != 0) return false;
  // Each row of the result is whole rows of the input.
  const int64_t row = from[last];
  return std::ranges::all_of(pairs,
                             [&](const auto& pair) { return pair.first / row == pair.second / row; }) &&
         hold(input, last, mapped(pairs, [&](int64_t i) { return i % row; }), depth);
}

// TorchScript's repeat_interleave: constant indices pick each entry, and then each of its copies.
bool Repeats::follow_gather_nd(const Node& node, const Pairs& pairs, int depth) {
  const Constant* listed = rewriter_.graph.constant(node.inputs[1]);
  if (!listed || listed->shape().size() != 2 || listed->shape()[1] != 2 || node.integer("batch_dims") != 0)
    return false;
  const Ints indices = integers_of(*listed);
  const auto picks_one_entry = [&](const auto& pair) {
    return indices[2 * pair.first] == indices[2 * pair.second];
  };
  return std::ranges::all_of(pairs, picks_one_entry) &&
         hold(node.inputs[0], 1, mapped(pairs, [&](int64_t i) { return indices[2 * i + 1]; }), depth);
}

}  // namespace marquet
