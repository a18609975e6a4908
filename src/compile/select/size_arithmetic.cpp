// The elements of short values that are computed from sizes.

#include <algorithm>
#include <numeric>

#include "compile/select/lone_node.hpp"
#include "compile/select/size_rules.hpp"
#include "ops/apply.hpp"

namespace marquet {

// Runs an operator that only moves elements on their indices.
std::optional<Sizes> SizeRules::moved(const Node& node) const {
  const bool chooses = node.op == Op::kWhere;
  if (!chooses && !node.def->is(kReshapes) && !is_one_of(node.op, {Op::kGather, Op::kSlice, Op::kConcat}))
    return std::nullopt;
  LoneNode lone(graph(), node);
  Sizes pool;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    if (input == kNone) continue;
    const TensorType& type = graph().type(input);
    if (node.op != Op::kConcat && (i == 0) == chooses) {
      if (varies(input)) return std::nullopt;
      continue;
    }
    if (!holds_sizes(type) || !is_traceable(type.dtype, type.count())) return std::nullopt;
    Ints indices(type.count());
    std::iota(indices.begin(), indices.end(), std::ssize(pool));
    lone.graph.values[lone.node.inputs[i]].constant = constant_from_traced(type.dtype, type.shape, indices);
    const Sizes own = elements(input);
    pool.insert(pool.end(), own.begin(), own.end());
  }
  fold(lone.graph, lone.node, limits_);
  Sizes result;
  for (const int64_t index : elements_of(lone.graph, lone.node)) result.push_back(pool[index]);
  return result;
}

std::optional<Sizes> SizeRules::combined(const Node& node) const {
  const TensorType& result = graph().type(node.outputs[0]);
  Sizes sides[2];
  for (const size_t i : {0, 1}) {
    const TensorType& type = graph().type(node.inputs[i]);
    if (type.dtype != DType::kInt64 || (type.count() != 1 && type.count() != result.count()))
      return std::nullopt;
    sides[i] = elements(node.inputs[i]);
    // The kernels wrap around, where the trace would give up.
    const auto is_large = [](Size size) {
      return traced_value(size) > INT32_MAX || traced_value(size) < -INT32_MAX;
    };
    if (std::ranges::any_of(sides[i], is_large)) return std::nullopt;
  }
  Sizes sizes;
  for (int64_t i = 0; i < result.count(); ++i) {
    const Size a = sides[0][i % sides[0].size()];
    const Size b = sides[1][i % sides[1].size()];
    if (node.op == Op::kEqual) {
      // Exporters test sizes for -1. Any other test could split the size class.
      if (!(is_fixed(b) && (is_fixed(a) || traced_value(b) < 0))) return std::nullopt;
      sizes.emplace_back(a == b);
    } else if (node.op == Op::kDiv) {
      if (traced_value(b) == 0) return std::nullopt;
      sizes.push_back(quotient(a, b));
    } else {
      sizes.push_back(node.op == Op::kAdd   ? a + b
                      : node.op == Op::kSub ? a - b
                      : node.op == Op::kMul ? a * b
                                            : larger(a, b));
    }
  }
  return sizes;
}

std::optional<Sizes> SizeRules::known_elements(const Node& node) const {
  const TensorType& result = graph().type(node.outputs[0]);
  const Sizes& input = shape(node.inputs[0]);
  if (node.op == Op::kSize) return Sizes{element_count(input)};
  if (node.op == Op::kShape) {
    const int64_t rank = std::ssize(input);
    const int64_t start = node.integer("start");
    const auto first = input.begin() + std::clamp<int64_t>(start < 0 ? start + rank : start, 0, rank);
    return Sizes(first, first + result.count());
  }
  if (node.op == Op::kCast && holds_sizes(graph().type(node.inputs[0])) && holds_sizes(result)) {
    const Sizes sizes = elements(node.inputs[0]);
    const auto fits = [&](Size size) {
      return result.dtype == DType::kInt64 || (size <= INT32_MAX && size > INT32_MIN);
    };
    return std::ranges::all_of(sizes, fits) ? std::optional(sizes) : std::nullopt;
  }
  if (is_one_of(node.op, {Op::kAdd, Op::kSub, Op::kMul, Op::kDiv, Op::kMax, Op::kEqual}) &&
      node.inputs.size() == 2)
    return combined(node);
  return moved(node);
}

void SizeRules::trace_elements(const Node& node) {
  // The root of a size scales attention by its heads' width, which is open in some files but never changes.
  // As a constant, it can be fused.
  if (node.op == Op::kSqrt || (node.op == Op::kPow && is_float(graph().type(node.outputs[0]).dtype))) {
    pin_operands(selection_, node);
    return;
  }
  const std::optional<Sizes> known = known_elements(node);
  const Sizes all = known ? *known : call(node, Wanted::kElements).first;
  auto next = all.begin();
  for (const ValueId output : node.outputs) {
    const Sizes own(next, next + graph().type(output).count());
    next += std::ssize(own);
    if (!is_fixed(own)) selection_.elements[output] = own;
  }
}

}  // namespace marquet
