// Recognises rotary embedding that exporters write out as arithmetic. A head's elements are pairs (a, b),
// which are either its two halves or neighbours, and each is turned by an angle. There are two spellings:
//
//   x * cos + join(-b, a) * sin                    with tables that hold each angle twice
//   join(a * cos - b * sin, b * cos + a * sin)     with tables that hold it once

#include <algorithm>

#include "compile/model/simplify/rules.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet {
namespace {

constexpr int kRank = 4;

// Elements of a value's last axis, whose size is known.
struct Part {
  ValueId whole = kNone;
  int64_t begin = 0;
  int64_t count = 0;
  int64_t step = 1;

  bool operator==(const Part&) const = default;
};

struct Joined {
  ValueId first;
  ValueId second;
  bool interleaved;
};

int64_t width_of(const Rewriter& rewriter, ValueId value) {
  const Shape& shape = rewriter.type(value).shape;
  return shape.empty() ? kUnknown : shape.back();
}

Part part_of(const Rewriter& rewriter, ValueId value) {
  const Graph& graph = rewriter.graph;
  const Node* node = rewriter.producer(value);
  if (!node || (node->op != Op::kSlice && node->op != Op::kSplit) || graph.type(value).rank() != kRank ||
      width_of(rewriter, node->inputs[0]) <= 0 || !is_float(graph.type(node->inputs[0]).dtype))
    return {};
  const auto is_known = [&](ValueId input) { return input == kNone || graph.constant(input) != nullptr; };
  const bool cuts_last_axis = node->op == Op::kSlice
                                  ? listed_axes(graph, node->input(3), kRank) == AxisMask{1} << (kRank - 1)
                                  : normalize_axis(node->integer("axis"), kRank) == kRank - 1;
  if (!cuts_last_axis || !std::all_of(node->inputs.begin() + 1, node->inputs.end(), is_known)) return {};
  const Placing placing =
      placings_of(graph, *node)[std::ranges::find(node->outputs, value) - node->outputs.begin()];
  return {.whole = node->inputs[0],
          .begin = placing.origin.back(),
          .count = width_of(rewriter, value),
          .step = placing.step.back()};
}

// Whether the node is a Reshape that turns the last two axes into one, and leaves the others as they are.
bool joins_last_axes(const Graph& graph, const Node& node) {
  if (node.op != Op::kReshape) return false;
  const Shape& from = graph.type(node.inputs[0]).shape;
  const Shape& to = graph.type(node.outputs[0]).shape;
  if (to.empty() || from.size() != to.size() + 1 || to.back() <= 0 ||
      to.back() != element_count(std::span(from).last(2)))
    return false;
  const Constant* target = node.integer("allowzero") == 0 ? graph.constant(node.inputs[1]) : nullptr;
  const Ints listed = target ? integers_of(*target) : Ints(to.size(), -1);
  int open = 0;  // One size follows from all the others.
  for (size_t axis = 0; axis + 1 < to.size(); ++axis) {
    if (from[axis] != to[axis]) return false;
    if (to[axis] == kUnknown && listed[axis] != 0) ++open;
  }
  return open <= 1;
}

bool joins_two_on_last_axis(const Graph& graph, const Node& node) {
  const int rank = graph.type(node.outputs[0]).rank();
  return node.op == Op::kConcat && node.inputs.size() == 2 && rank > 0 &&
         normalize_axis(node.integer("axis"), rank) == rank - 1;
}

// What a node sets side by side or interleaves.
std::optional<Joined> joined_by(const Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph;
  if (joins_two_on_last_axis(graph, node))
    return Joined{.first = node.inputs[0], .second = node.inputs[1], .interleaved = false};
  const Node* stack = joins_last_axes(graph, node) ? rewriter.producer(node.inputs[0]) : nullptr;
  if (!stack || !joins_two_on_last_axis(graph, *stack)) return std::nullopt;
  ValueId sides[2];
  for (const size_t side : {0, 1}) {
    const Node* unsqueeze = rewriter.producer(stack->inputs[side], Op::kUnsqueeze);
    if (!unsqueeze || listed_axes(graph, unsqueeze->inputs[1], kRank + 1) != AxisMask{1} << kRank)
      return std::nullopt;
    sides[side] = unsqueeze->inputs[0];
  }
  return Joined{.first = sides[0], .second = sides[1], .interleaved = true};
}

// The x whose pairs are (a, b), or kNone.
ValueId paired_in(const Rewriter& rewriter, ValueId a, ValueId b, bool interleaved) {
  const Part first = part_of(rewriter, a);
  const int64_t pairs = first.count;
  const int64_t step = interleaved && pairs > 1 ? 2 : 1;
  const bool fits = first.whole != kNone && width_of(rewriter, first.whole) == 2 * pairs &&
                    first.begin == 0 && first.step == step &&
                    part_of(rewriter, b) == Part{first.whole, interleaved ? 1 : pairs, pairs, step};
  return fits ? first.whole : kNone;
}

// The other operand of a Mul that has this one, or kNone.
ValueId cofactor(const Rewriter& rewriter, ValueId product, ValueId known) {
  const Node* node = rewriter.producer(product, Op::kMul);
  if (!node) return kNone;
  return node->inputs[0] == known ? node->inputs[1] : node->inputs[1] == known ? node->inputs[0] : kNone;
}

std::optional<Rotations::Rotation> sum_of_products(const Rewriter& rewriter, const Node& node) {
  for (size_t side = 0; node.op == Op::kAdd && side < 2; ++side) {
    const Node* product = rewriter.producer(node.inputs[side], Op::kMul);
    for (size_t place = 0; product && place < 2; ++place) {
      const Node* join = rewriter.producer(product->inputs[place]);
      const std::optional<Joined> turned = join ? joined_by(rewriter, *join) : std::nullopt;
      const Node* negation = turned ? rewriter.producer(turned->first, Op::kNeg) : nullptr;
      if (!negation) continue;
      const ValueId x = paired_in(rewriter, turned->second, negation->inputs[0], turned->interleaved);
      const ValueId cosines = cofactor(rewriter, node.inputs[1 - side], x);
      if (cosines == kNone) continue;
      return {{.x = x,
               .cosines = cosines,
               .sines = product->inputs[1 - place],
               .interleaved = turned->interleaved}};
    }
  }
  return std::nullopt;
}

std::optional<Rotations::Rotation> joined_sums(const Rewriter& rewriter, const Node& node) {
  const std::optional<Joined> joined = joined_by(rewriter, node);
  const Node* real = joined ? rewriter.producer(joined->first, Op::kSub) : nullptr;
  const Node* imaginary = joined ? rewriter.producer(joined->second, Op::kAdd) : nullptr;
  if (!real || !imaginary) return std::nullopt;
  const Node* left = rewriter.producer(real->inputs[0], Op::kMul);
  const Node* right = rewriter.producer(real->inputs[1], Op::kMul);
  if (!left || !right) return std::nullopt;
  for (const ValueId a : left->inputs) {
    for (const ValueId b : right->inputs) {
      const Rotations::Rotation rotation{.x = paired_in(rewriter, a, b, joined->interleaved),
                                         .cosines = cofactor(rewriter, real->inputs[0], a),
                                         .sines = cofactor(rewriter, real->inputs[1], b),
                                         .interleaved = joined->interleaved};
      for (size_t side = 0; rotation.x != kNone && side < 2; ++side) {
        if (cofactor(rewriter, imaginary->inputs[side], b) == rotation.cosines &&
            cofactor(rewriter, imaginary->inputs[1 - side], a) == rotation.sines)
          return rotation;
      }
    }
  }
  return std::nullopt;
}

// Whether a table is broadcast along an axis of the heads.
bool lacks_axis(const TensorType& table, int axis) {
  const int own = axis - kRank + table.rank();
  return own < 0 || table.shape[own] == 1;
}

ValueId swap_heads_and_tokens(GraphBuilder& build, ValueId value) {
  return build.op(Op::kTranspose, {value}, {{"perm", Ints{0, 2, 1, 3}}});
}

// The input of such a swap, or else kNone.
ValueId unswapped(const Rewriter& rewriter, ValueId value) {
  const Node* node = rewriter.producer(value, Op::kTranspose);
  return node && std::ranges::equal(node->integers("perm"), Ints{0, 2, 1, 3}) ? node->inputs[0] : kNone;
}

// As the operator takes it: batch, tokens, pairs.
ValueId as_table(GraphBuilder& build, ValueId table, int64_t pairs, bool interleaved, int head_axis) {
  const TensorType type = build.type(table);
  if (type.shape.back() != pairs) {
    const int64_t step = interleaved ? 2 : 1;
    table = build.op(Op::kSlice, {table, build.integers({0}), build.integers({pairs * step}),
                                  build.integers({-1}), build.integers({step})});
  }
  if (head_axis >= kRank - type.rank())
    table = build.op(Op::kSqueeze, {table, build.integers({head_axis - kRank})});
  while (build.type(table).rank() < kRank - 1) table = build.op(Op::kUnsqueeze, {table, build.integers({0})});
  return table;
}

// Concat(rotary(front), rest), where those are the two parts of each head.
bool join_unturned_part(Rewriter& rewriter, Node& node) {
  if (!joins_two_on_last_axis(rewriter.graph, node)) return false;
  const ValueId inner = unswapped(rewriter, node.inputs[0]);
  const Node* found = rewriter.producer(inner == kNone ? node.inputs[0] : inner, Op::kRotaryEmbedding);
  if (!found || found->integer("rotary_embedding_dim") != 0 || !rewriter.has_one_reader(node.inputs[0]))
    return false;
  ValueId front = found->inputs[0];
  const int64_t width = width_of(rewriter, front);
  // The Concat would refuse a part that this has enlarged.
  if (const Node* expand = rewriter.producer(front, Op::kExpand)) front = expand->inputs[0];
  if (inner != kNone) front = unswapped(rewriter, front);
  const ValueId x = part_of(rewriter, front).whole;
  if (x == kNone || part_of(rewriter, front) != Part{x, 0, width} ||
      part_of(rewriter, node.inputs[1]) != Part{x, width, width_of(rewriter, x) - width})
    return false;
  Node rotary = *found;
  rotary.set("rotary_embedding_dim", width);
  GraphBuilder& build = rewriter.build;
  rotary.inputs[0] = inner == kNone ? x : swap_heads_and_tokens(build, x);
  const ValueId result = build.op(Op::kRotaryEmbedding, rotary.inputs, rotary.attributes);
  return rewriter.replace(node, inner == kNone ? result : swap_heads_and_tokens(build, result));
}

}  // namespace

bool Rotations::recognize(Node& node) {
  const TensorType& result = rewriter_.type(node.outputs[0]);
  if (result.rank() != kRank || result.dtype != DType::kFloat32 ||
      !is_one_of(node.op, {Op::kAdd, Op::kConcat, Op::kReshape}))
    return false;
  if (const std::optional<Rotation> rotation = sum_of_products(rewriter_, node)) {
    const int64_t width = width_of(rewriter_, rotation->x);
    return is_doubled(rotation->cosines, width, rotation->interleaved) &&
           is_doubled(rotation->sines, width, rotation->interleaved) && replace(node, *rotation);
  }
  if (const std::optional<Rotation> rotation = joined_sums(rewriter_, node)) {
    const int64_t pairs = width_of(rewriter_, rotation->x) / 2;
    return width_of(rewriter_, rotation->cosines) == pairs && width_of(rewriter_, rotation->sines) == pairs &&
           replace(node, *rotation);
  }
  return join_unturned_part(rewriter_, node);
}

bool Rotations::is_doubled(ValueId table, int64_t width, bool interleaved) {
  constexpr int64_t kWidestHead = 4096;
  if (width > kWidestHead || width_of(rewriter_, table) != width) return false;
  Repeats::Pairs pairs;
  for (int64_t i = 0; i < width / 2; ++i)
    pairs.push_back(interleaved ? std::pair(2 * i, 2 * i + 1) : std::pair(i, width / 2 + i));
  return repeats_.hold(table, rewriter_.type(table).rank() - 1, std::move(pairs));
}

// The file's products broadcast all three operands, but the operator only its tables, which must have one
// shape. Expands make up for that, and cost nothing in a run where they change nothing.
bool Rotations::replace(Node& node, const Rotation& rotation) {
  const auto is_shared_along = [&](int axis) {
    return lacks_axis(rewriter_.type(rotation.cosines), axis) &&
           lacks_axis(rewriter_.type(rotation.sines), axis);
  };
  const int head_axis = is_shared_along(1) ? 1 : 2;
  const auto is_plain = [&](ValueId value) { return rewriter_.type(value).dtype == DType::kFloat32; };
  if (!is_shared_along(head_axis) || !is_plain(rotation.x) || !is_plain(rotation.cosines) ||
      !is_plain(rotation.sines))
    return false;
  GraphBuilder& build = rewriter_.build;
  const int64_t pairs = width_of(rewriter_, rotation.x) / 2;
  const auto is_gone = [&](ValueId value) {
    return !rewriter_.producer(value) && !rewriter_.graph.constant(value);
  };
  Tables& tables = tables_[{rotation.cosines, rotation.sines, pairs, rotation.interleaved}];
  if (is_gone(tables.cosines) || is_gone(tables.sines)) {
    const ValueId cosines = as_table(build, rotation.cosines, pairs, rotation.interleaved, head_axis);
    const ValueId sines = as_table(build, rotation.sines, pairs, rotation.interleaved, head_axis);
    const auto expanded = [&](ValueId table, ValueId other) {
      if (build.type(table).is_static() && build.type(table).shape == build.type(other).shape) return table;
      const Attributes leading{{"end", int64_t{2}}};
      const ValueId sizes = build.op(Op::kShape, {other}, leading);
      return build.op(Op::kExpand,
                      {table, build.op(Op::kConcat, {sizes, build.integers({1})}, {{"axis", int64_t{0}}})});
    };
    tables = {.cosines = expanded(cosines, sines), .sines = expanded(sines, cosines)};
  }
  ValueId x = head_axis == 1 ? rotation.x : swap_heads_and_tokens(build, rotation.x);
  const Shape heads = build.type(x).shape;
  const Shape tokens = build.type(tables.cosines).shape;
  const auto may_grow = [](int64_t size, int64_t other) {
    return other != 1 && (size == 1 || size == kUnknown);
  };
  if (may_grow(heads[0], tokens[0]) || may_grow(heads[2], tokens[1])) {
    if (is_gone(tables.target)) {
      const auto size = [&](int64_t axis) {
        return build.op(Op::kShape, {tables.cosines}, {{"start", axis}, {"end", axis + 1}});
      };
      const ValueId one = build.integers({1});
      tables.target = build.op(Op::kConcat, {size(0), one, size(1), one}, {{"axis", int64_t{0}}});
    }
    x = build.op(Op::kExpand, {x, tables.target});
  }
  const ValueId result = build.op(Op::kRotaryEmbedding, {x, tables.cosines, tables.sines},
                                  {{"interleaved", int64_t{rotation.interleaved}}});
  return rewriter_.replace(node, head_axis == 1 ? result : swap_heads_and_tokens(build, result));
}

}  // namespace marquet
