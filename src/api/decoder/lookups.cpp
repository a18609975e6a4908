#include "api/decoder/lookups.hpp"

#include <algorithm>

#include "graph/convert.hpp"
#include "ops/geometry/group_query.hpp"

namespace marquet::decoding {
namespace {

constexpr size_t kRotaryCosines = 1;
constexpr size_t kRotaryPositions = 3;
constexpr size_t kSliceEnds = 2;
constexpr size_t kSliceAxes = 3;

bool passes_elements_on(const Node& node) {
  return node.def->is(kReshapes) || is_one_of(node.op, {Op::kIdentity, Op::kCast, Op::kTranspose, Op::kExpand,
                                                        Op::kTile, Op::kDequantizeLinear});
}

int64_t size_along(const TensorType& type, int64_t axis) {
  if (axis < 0) axis += type.rank();
  return axis >= 0 && axis < type.rank() ? type.shape[axis] : kUnknown;
}

bool is_table(const Graph& graph, const Uses& uses, ValueId value) {
  return graph.type(value).rank() >= 2 && graph.constant(origin_of(graph, uses, value)) != nullptr;
}

// kUnknown unless the node looks its second input up in a table.
int64_t gathered_rows(const Graph& graph, const Uses& uses, const Node& node) {
  const bool takes_rows = node.op == Op::kGatherND && node.integer("batch_dims") == 0 &&
                          size_along(graph.type(node.inputs[1]), -1) == 1;
  if (!takes_rows && !is_one_of(node.op, {Op::kGather, Op::kGatherElements})) return kUnknown;
  if (!is_table(graph, uses, node.inputs[0])) return kUnknown;
  return size_along(graph.type(node.inputs[0]), takes_rows ? 0 : node.integer("axis"));
}

// Where an If chooses the table, those of the longer.
int64_t rotation_rows(const Graph& graph, const Uses& uses, ValueId table) {
  if (table == kNone) return kUnknown;
  table = origin_of(graph, uses, table);
  const NodeId maker = uses.producer(table);
  if (maker == kNone || graph.nodes[maker].op != Op::kIf)
    return graph.type(table).rank() == 2 ? graph.type(table).shape[0] : kUnknown;
  const Node& choice = graph.nodes[maker];
  const size_t place = std::ranges::find(choice.outputs, table) - choice.outputs.begin();
  int64_t rows = kUnknown;
  for (const auto& body : choice.bodies)
    rows = std::max(rows, size_along(body->type(body->outputs[place]), 0));
  return rows;
}

// Of a table that is cut to a length which each run works out, or else kUnknown.
int64_t sliced_rows(const Graph& graph, const Uses& uses, const Node& node) {
  if (!is_table(graph, uses, node.inputs[0]) || graph.constant(node.inputs[kSliceEnds])) return kUnknown;
  const TensorType& table = graph.type(node.inputs[0]);
  const std::optional<double> axis = scalar_of(graph.constant(node.input(kSliceAxes)));
  if (!axis || *axis == -1 || *axis == table.rank() - 1) return kUnknown;
  const int64_t rows = size_along(table, static_cast<int64_t>(*axis));
  return rows > 1 ? rows : kUnknown;
}

// For each value that holds positions plus a constant, that constant.
std::vector<std::optional<int64_t>> position_offsets(const Graph& graph, std::span<const ValueId> positions) {
  std::vector<std::optional<int64_t>> offsets(graph.values.size());
  for (const ValueId input : positions) offsets[input] = 0;
  for (const Node& node : graph.nodes) {
    std::optional<int64_t>& result = offsets[node.outputs[0]];
    if (node.op == Op::kRange && scalar_of(graph.constant(node.inputs[2])) == 1.0) result = 0;
    if (passes_elements_on(node) || node.op == Op::kSlice) result = offsets[node.inputs[0]];
    for (size_t i = 0; node.op == Op::kAdd && i < 2; ++i) {
      const ValueId other = node.inputs[1 - i];
      if (!offsets[node.inputs[i]] || graph.type(other).count() != 1) continue;
      // What is no constant is the past length.
      const double added = scalar_of(graph.constant(other)).value_or(0);
      if (added >= 0 && added <= INT32_MAX) result = *offsets[node.inputs[i]] + static_cast<int64_t>(added);
    }
  }
  return offsets;
}

}  // namespace

ValueId origin_of(const Graph& graph, const Uses& uses, ValueId value) {
  while (uses.producer(value) != kNone && passes_elements_on(graph.nodes[uses.producer(value)]))
    value = graph.nodes[uses.producer(value)].inputs[0];
  return value;
}

int64_t rows_indexed_by(const Graph& graph, const Uses& uses, ValueId input) {
  int64_t least = kUnknown;
  for (const Node& node : graph.nodes) {
    const int64_t rows = gathered_rows(graph, uses, node);
    if (rows == kUnknown || origin_of(graph, uses, node.inputs[1]) != input) continue;
    least = least == kUnknown ? rows : std::min(least, rows);
  }
  return least;
}

bool indexes_tied_table(const Graph& graph, const Uses& uses, ValueId input) {
  const auto bytes_of = [&](ValueId value) -> const StoredBytes* {
    const Constant* constant = graph.constant(origin_of(graph, uses, value));
    if (constant == nullptr) return nullptr;
    return (constant->blocks() != nullptr ? *constant->blocks()->codes : *constant).stored().get();
  };
  return std::ranges::any_of(graph.nodes, [&](const Node& lookup) {
    if (gathered_rows(graph, uses, lookup) == kUnknown || origin_of(graph, uses, lookup.inputs[1]) != input)
      return false;
    const StoredBytes* table = bytes_of(lookup.inputs[0]);
    return std::ranges::any_of(graph.nodes, [&](const Node& product) {
      return product.op == Op::kMatMul && bytes_of(product.inputs[1]) == table;
    });
  });
}

bool rotates_by(const Graph& graph, const Uses& uses, ValueId input) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const ValueId positions = node.op == Op::kRotaryEmbedding       ? node.input(kRotaryPositions)
                              : node.op == Op::kGroupQueryAttention ? node.input(kGroupPositions)
                                                                    : kNone;
    return positions != kNone && origin_of(graph, uses, positions) == input;
  });
}

int64_t positions_in_tables(const Graph& graph, const Uses& uses, std::span<const ValueId> positions) {
  const std::vector<std::optional<int64_t>> offsets = position_offsets(graph, positions);
  int64_t limit = kNoLimit;
  for (const Node& node : graph.nodes) {
    int64_t rows = kUnknown;
    if (node.op == Op::kGroupQueryAttention) {
      rows = rotation_rows(graph, uses, node.input(kGroupCosines));
    } else if (node.op == Op::kRotaryEmbedding && node.input(kRotaryPositions) != kNone) {
      rows = rotation_rows(graph, uses, node.inputs[kRotaryCosines]);
    } else if (node.op == Op::kSlice) {
      rows = sliced_rows(graph, uses, node);
    } else if (const int64_t gathered = gathered_rows(graph, uses, node); gathered != kUnknown) {
      if (const std::optional<int64_t> offset = offsets[node.inputs[1]]) rows = gathered - *offset;
    }
    // A table of one row is indexed by the batch.
    if (rows > 1) limit = std::min(limit, rows);
  }
  return limit;
}

}  // namespace marquet::decoding
