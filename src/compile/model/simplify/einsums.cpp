// Takes Einsums apart early, so that the other rewrites and the fusion pass see their products.

#include <algorithm>

#include "compile/model/simplify/rules.hpp"
#include "ops/geometry/einsum.hpp"

namespace marquet {
namespace {

// kNone if it has no parts, or one of them would pass a limit.
ValueId build_parts(Rewriter& rewriter, const Node& node) {
  const size_t nodes = rewriter.graph.nodes.size();
  const size_t values = rewriter.graph.values.size();
  try {
    const std::vector<ValueId> results = build_einsum_parts(rewriter.build, node);
    return results.empty() ? kNone : results[0];
  } catch (const Error&) {
    rewriter.graph.nodes.resize(nodes);
    rewriter.graph.values.resize(values);
    return kNone;
  }
}

}  // namespace

bool split_einsums(Rewriter& rewriter, const std::function<bool(const Node&)>& is_wanted) {
  if (!rewriter.has_any({Op::kEinsum})) return false;
  bool changed = false;
  rewriter.sweep([&](Node& node) {
    const ValueId result = node.op == Op::kEinsum && is_wanted(node) ? build_parts(rewriter, node) : kNone;
    if (result == kNone) return false;
    // The equation may tell sizes that the parts' rules can't.
    const Shape known = rewriter.type(node.outputs[0]).shape;
    Shape& shape = rewriter.graph.values[result].type.shape;
    if (std::ranges::count(node.inputs, result) == 0 && shape.size() == known.size())
      std::ranges::transform(shape, known, shape.begin(), std::ranges::max);
    return changed = rewriter.replace(node, result);
  });
  return changed;
}

}  // namespace marquet
