#include "compile/model/simplify/known_sizes.hpp"

#include <algorithm>

#include "graph/convert.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet {
namespace {

bool is_short_list(const TensorType& type) {
  return (type.dtype == DType::kInt64 || type.dtype == DType::kBool) && !type.quantization &&
         type.is_tensor() && type.is_static() && type.rank() <= 1 && type.count() <= kMaxRank;
}

bool could_be_size(Dim dim) { return dim.is_number() ? dim.number >= 0 : !dim.may_be_negative; }

// Arithmetic on two of these can't overflow.
bool is_small_number(Dim dim) { return dim.is_number() && dim.number > INT32_MIN && dim.number <= INT32_MAX; }

std::optional<Dim> equality(Dim a, Dim b) {
  if (a == b) return 1;
  const auto is_negative = [](Dim dim) { return dim.is_number() && dim.number < 0; };
  const bool differ = (a.is_number() && b.is_number()) || (is_negative(a) && could_be_size(b)) ||
                      (is_negative(b) && could_be_size(a));
  return differ ? std::optional<Dim>(0) : std::nullopt;
}

}  // namespace

std::optional<AxisMask> listed_axes(const Graph& graph, ValueId axes, int rank) {
  if (!graph.constant(axes)) return std::nullopt;
  AxisMask mask = 0;
  for (const int64_t axis : integers_of(*graph.constant(axes))) {
    if (axis < -rank || axis >= rank) return std::nullopt;
    mask |= AxisMask{1} << normalize_axis(axis, rank);
  }
  return mask;
}

void KnownSizes::note(const Node& node) {
  const ValueId result = node.outputs[0];
  const TensorType& type = rewriter_.type(result);
  const auto is_ranked = [&](ValueId value) {
    return value == kNone || (rewriter_.type(value).ranked && rewriter_.type(value).is_tensor());
  };
  if (node.outputs.size() != 1 || !is_ranked(result) || !std::ranges::all_of(node.inputs, is_ranked)) return;
  if (is_short_list(type)) {
    std::optional<DimList> elements = list_made_by(node);
    if (elements && std::ssize(*elements) == type.count()) lists_[result] = std::move(*elements);
  }
  std::optional<DimList> sizes = type.is_static() ? std::nullopt : shape_made_by(node);
  if (!sizes || std::ssize(*sizes) != type.rank()) return;
  for (int axis = 0; axis < type.rank(); ++axis) {
    Dim& size = (*sizes)[axis];
    if (type.shape[axis] != kUnknown) {
      size = type.shape[axis];
    } else if (!could_be_size(size) || (size.is_number() && !is_small_number(size))) {
      size = new_symbol();
    } else if (size.is_number()) {
      rewriter_.fix_size(result, axis, size.number);
    }
  }
  shapes_[result] = std::move(*sizes);
}

const DimList& KnownSizes::shape(ValueId value) {
  const auto [sizes, is_new] = shapes_.try_emplace(value, {});
  if (is_new) {
    for (const int64_t size : rewriter_.type(value).shape)
      sizes.push_back(size == kUnknown ? new_symbol() : Dim(size));
  }
  return sizes;
}

DimList KnownSizes::asked_shape(const Node& reshape) {
  DimList sizes = shape(reshape.outputs[0]);
  const std::optional<DimList> target = list(reshape.inputs[1]);
  for (size_t axis = 0; target && target->size() == sizes.size() && axis < sizes.size(); ++axis) {
    const Dim asked = (*target)[axis];
    if (!sizes[axis].is_number() && asked != 0 && asked != -1) sizes[axis] = asked;
  }
  return sizes;
}

std::optional<DimList> KnownSizes::list(ValueId value) const {
  if (value == kNone || !is_short_list(rewriter_.type(value))) return std::nullopt;
  if (const Constant* constant = rewriter_.graph.constant(value)) {
    const Ints numbers = integers_of(*constant);
    return DimList(numbers.begin(), numbers.end());
  }
  const DimList* known = lists_.find(value);
  return known ? std::optional(*known) : std::nullopt;
}

ValueId KnownSizes::first_like(ValueId value) {
  ValueId& first = firsts_.try_emplace({rewriter_.type(value).shape, lists_[value]}, value).first->second;
  if (!rewriter_.producer(first)) first = value;
  return first;
}

Dim KnownSizes::new_symbol(bool may_be_negative) {
  Dim dim;
  dim.symbol = symbols_++;
  dim.may_be_negative = may_be_negative;
  return dim;
}

Dim KnownSizes::combined(Op op, Dim a, Dim b) {
  if (is_small_number(a) && is_small_number(b) && (op != Op::kDiv || b.number != 0)) {
    return op == Op::kAdd   ? a.number + b.number
           : op == Op::kSub ? a.number - b.number
           : op == Op::kMul ? a.number * b.number
                            : a.number / b.number;
  }
  if ((op == Op::kAdd || op == Op::kMul) && b < a) std::swap(a, b);
  if (op == Op::kMul && (a == 1 || b == 1)) return a == 1 ? b : a;
  const auto [entry, is_new] = results_.try_emplace({op, a, b});
  const auto is_length = [](Dim dim) { return could_be_size(dim) && dim.number <= INT32_MAX; };
  if (is_new) entry->second = new_symbol(op != Op::kAdd || !is_length(a) || !is_length(b));
  return entry->second;
}

DimList KnownSizes::broadcast(const DimList& a, const DimList& b) {
  DimList result = a.size() < b.size() ? b : a;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim x = a[a.size() - back];
    const Dim y = b[b.size() - back];
    result[result.size() - back] = x == 1                              ? y
                                   : y == 1 || x == y || x.is_number() ? x
                                   : y.is_number()                     ? y
                                                                       : new_symbol();
  }
  return result;
}

std::optional<DimList> KnownSizes::reshaped(const Node& node) {
  std::optional<DimList> target = list(node.inputs[1]);
  if (!target) return std::nullopt;
  const DimList& input = shape(node.inputs[0]);
  const bool zero_copies = node.integer("allowzero") == 0;
  DimList rest = input;  // The sizes that are not copied.
  Dim given = 1;
  for (size_t axis = 0; axis < target->size(); ++axis) {
    Dim& size = (*target)[axis];
    if (zero_copies && axis < input.size() && (size == 0 || size == input[axis])) {
      size = input[axis];
      rest[axis] = 1;
    } else if (size != -1) {
      // A symbol may be 0 in some run, and stand for another size then.
      if (zero_copies && !size.is_number()) size = new_symbol();
      given = combined(Op::kMul, given, size);
    }
  }
  const auto open = std::ranges::find(*target, Dim(-1));
  if (open == target->end()) return target;
  const auto symbol = std::ranges::find_if_not(rest, &Dim::is_number);
  const Dim factor = symbol == rest.end() ? Dim(1) : std::exchange(*symbol, 1);
  Dim available = 1;
  for (const Dim size : rest) available = combined(Op::kMul, available, size);
  if (given.is_number() && given.number > 0 && available.is_number()) {
    if (available == given) *open = factor;
    if (factor == 1 && available.number % given.number == 0) *open = available.number / given.number;
  }
  return target;
}

std::optional<DimList> KnownSizes::shape_made_by(const Node& node) {
  const int rank = rewriter_.type(node.outputs[0]).rank();
  DimList sizes;
  if (node.def->is(kElementwise)) {
    for (const ValueId input : node.inputs) {
      if (input != kNone) sizes = broadcast(sizes, shape(input));
    }
    return sizes;
  }
  switch (node.op) {
    case Op::kTrilu:
      return shape(node.inputs[0]);
    case Op::kConstantOfShape:
      return list(node.inputs[0]);
    case Op::kReshape:
      return reshaped(node);
    case Op::kExpand: {
      const std::optional<DimList> target = list(node.inputs[1]);
      return target ? std::optional(broadcast(shape(node.inputs[0]), *target)) : std::nullopt;
    }
    case Op::kTile: {
      std::optional<DimList> repeats = list(node.inputs[1]);
      for (size_t axis = 0; repeats && axis < repeats->size(); ++axis)
        (*repeats)[axis] = combined(Op::kMul, (*repeats)[axis], shape(node.inputs[0])[axis]);
      return repeats;
    }
    case Op::kRange:
      if (list(node.inputs[0]) != DimList{0} || list(node.inputs[2]) != DimList{1}) return std::nullopt;
      return list(node.inputs[1]);
    case Op::kTranspose:
      for (const int64_t axis : permutation_of(node, rank)) sizes.push_back(shape(node.inputs[0])[axis]);
      return sizes;
    case Op::kUnsqueeze: {
      const std::optional<AxisMask> added = listed_axes(rewriter_.graph, node.inputs[1], rank);
      if (!added) return std::nullopt;
      auto kept = shape(node.inputs[0]).begin();
      for (int axis = 0; axis < rank; ++axis) sizes.push_back((*added >> axis & 1) != 0 ? Dim(1) : *kept++);
      return sizes;
    }
    case Op::kMatMul:
      sizes = shape(node.inputs[0]);
      if (sizes.empty() || rewriter_.type(node.inputs[1]).rank() != 2 || node.integer("transpose_a") != 0)
        return std::nullopt;
      sizes.back() = new_symbol();
      return sizes;
    default:
      return std::nullopt;
  }
}

// For a Gather or a Slice.
std::optional<DimList> KnownSizes::picked(const Node& node) const {
  const Graph& graph = rewriter_.graph;
  const std::optional<DimList> all = list(node.inputs[0]);
  const auto is_known = [&](ValueId value) { return value == kNone || graph.constant(value) != nullptr; };
  if (!all || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_known) ||
      graph.type(node.inputs[0]).rank() != 1)
    return std::nullopt;
  Ints indices;
  if (node.op == Op::kGather) {
    indices = integers_of(*graph.constant(node.inputs[1]));
  } else {
    const Placing placing = placings_of(graph, node)[0];
    for (int64_t i = 0; i < graph.type(node.outputs[0]).count(); ++i)
      indices.push_back(placing.origin[0] + i * placing.step[0]);
  }
  DimList elements;
  for (const int64_t index : indices) {
    if (index < -std::ssize(*all) || index >= std::ssize(*all)) return std::nullopt;
    elements.push_back((*all)[index < 0 ? index + std::ssize(*all) : index]);
  }
  return elements;
}

// For an elementwise node.
std::optional<DimList> KnownSizes::computed(const Node& node) {
  std::vector<DimList> operands;
  for (const ValueId input : node.inputs) {
    std::optional<DimList> operand = list(input);
    if (!operand || operand->empty()) return std::nullopt;
    operands.push_back(std::move(*operand));
  }
  if (operands.size() != (node.op == Op::kWhere ? 3 : 2)) return std::nullopt;
  DimList elements;
  for (int64_t i = 0; i < rewriter_.type(node.outputs[0]).count(); ++i) {
    const auto at = [&](size_t input) { return operands[input][i % operands[input].size()]; };
    const std::optional<Dim> element = node.op == Op::kWhere   ? at(at(0) != 0 ? 1 : 2)
                                       : node.op == Op::kEqual ? equality(at(0), at(1))
                                                               : combined(node.op, at(0), at(1));
    if (!element) return std::nullopt;
    elements.push_back(*element);
  }
  return elements;
}

// A list of bools holds no symbols.
std::optional<DimList> KnownSizes::list_made_by(const Node& node) {
  if (node.def->is(kReshapes)) return list(node.inputs[0]);
  if (node.op == Op::kGather || node.op == Op::kSlice) return picked(node);
  if (is_one_of(node.op, {Op::kAdd, Op::kSub, Op::kMul, Op::kDiv, Op::kEqual, Op::kWhere}))
    return computed(node);
  if (node.op == Op::kShape) {
    const DimList& sizes = shape(node.inputs[0]);
    const int64_t start = node.integer("start");
    const auto first = sizes.begin() + std::clamp<int64_t>(start < 0 ? start + std::ssize(sizes) : start, 0,
                                                           std::ssize(sizes));
    return DimList(first, first + rewriter_.type(node.outputs[0]).count());
  }
  if (node.op != Op::kConcat) return std::nullopt;
  DimList elements;
  for (const ValueId input : node.inputs) {
    const std::optional<DimList> part = list(input);
    if (!part) return std::nullopt;
    elements.insert(elements.end(), part->begin(), part->end());
  }
  return elements;
}

}  // namespace marquet
