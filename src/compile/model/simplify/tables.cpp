// Makes one constant of a table of embeddings and the weights of the MatMul that scores the same tokens. A
// file may hold them twice, or transpose the weights for the Gather.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/interruption.hpp"
#include "compile/model/simplify/rules.hpp"
#include "graph/stored_bytes.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet {
namespace {

// Comparing would load the rows of a mapped file that are never looked up, and restore released ones.
bool is_table(const Graph& graph, ValueId value) {
  const Constant* constant = graph.constant(value);
  return constant && constant->shape().size() == 2 && is_float(constant->dtype()) && !constant->blocks() &&
         (constant->stored_bits() == 16 || constant->stored_bits() == 32) &&
         !constant->stored()->origin().mapped && !constant->stored()->is_released();
}

template <class Word>
bool are_transposes(const std::byte* a, const std::byte* b, int64_t rows, int64_t columns) {
  // Each row of `b` is read a few cache lines at a time, while the rows of `a` stay in the cache.
  constexpr int64_t kRows = 64;
  const auto at = [](const std::byte* words, int64_t index) {
    Word word;
    std::memcpy(&word, words + index * sizeof word, sizeof word);
    return word;
  };
  for (int64_t first = 0; first < rows; first += kRows) {
    check_interruption();
    const int64_t end = std::min(rows, first + kRows);
    for (int64_t column = 0; column < columns; ++column) {
      Word differences = 0;
      for (int64_t row = first; row < end; ++row)
        differences |= at(a, row * columns + column) ^ at(b, column * rows + row);
      if (differences != 0) return false;
    }
  }
  return true;
}

bool holds_the_same(const Constant& table, const Constant& weights, bool is_transposed) {
  const int64_t rows = table.shape()[0];
  const int64_t columns = table.shape()[1];
  if (table.dtype() != weights.dtype() || table.encoding() != weights.encoding() ||
      weights.shape() != (is_transposed ? Shape{columns, rows} : table.shape()))
    return false;
  const ConstantReader a(table);
  const ConstantReader b(weights);
  if (!is_transposed) return std::equal(a.stored(), a.stored() + table.stored()->size(), b.stored());
  return (table.stored_bits() == 16 ? are_transposes<uint16_t>
                                    : are_transposes<uint32_t>)(a.stored(), b.stored(), rows, columns);
}

// The columns of a MatMul's weights are gathered and then transposed, and not the other way round.
void gather_columns(Rewriter& rewriter) {
  const Graph& graph = rewriter.graph;
  std::vector<bool> is_weights(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.op == Op::kMatMul && node.integer("transpose_b") == 0 && graph.constant(node.inputs[1]))
      is_weights[node.inputs[1]] = graph.type(node.inputs[1]).rank() == 2 && is_plain_float(graph, node);
  }
  const auto transposes_weights = [&](const Node& node) {
    return node.op == Op::kTranspose && is_weights[node.inputs[0]];
  };
  if (std::ranges::none_of(graph.nodes, transposes_weights)) return;
  rewriter.sweep([&](Node& node) {
    const Node* transpose =
        node.op == Op::kGather ? rewriter.producer(node.inputs[0], Op::kTranspose) : nullptr;
    const TensorType result = graph.type(node.outputs[0]);
    if (!transpose || transpose->inputs[0] >= std::ssize(is_weights) || !transposes_weights(*transpose) ||
        permutation_of(*transpose, 2)[0] == 0 || normalize_axis(node.integer("axis"), 2) != 0 ||
        node.integer("batch_dims") != 0 || !result.ranked || result.quantization)
      return false;
    Ints order(result.rank());
    std::iota(order.begin(), order.end() - 1, 1);
    GraphBuilder& build = rewriter.build;
    const ValueId columns =
        build.op(Op::kGather, {transpose->inputs[0], node.inputs[1]}, {{"axis", int64_t{1}}});
    return rewriter.replace(node, build.op(Op::kTranspose, {columns}, {{"perm", order}}));
  });
}

void drop_copies(Rewriter& rewriter) {
  constexpr size_t kMostTables = 8;
  const Graph& graph = rewriter.graph;
  std::vector<ValueId> tables;
  for (const Node& node : graph.nodes) {
    if (node.op == Op::kGather && node.integer("axis") == 0 && tables.size() < kMostTables &&
        is_table(graph, node.inputs[0]) && std::ranges::count(tables, node.inputs[0]) == 0)
      tables.push_back(node.inputs[0]);
  }
  if (tables.empty()) return;
  rewriter.sweep([&](Node& node) {
    if (node.op != Op::kMatMul || !is_table(graph, node.inputs[1])) return false;
    const auto tied = std::ranges::find_if(tables, [&](ValueId table) {
      return table != node.inputs[1] && graph.constant(table) &&
             holds_the_same(*graph.constant(table), *graph.constant(node.inputs[1]),
                            node.integer("transpose_b") == 0);
    });
    if (tied != tables.end()) {
      node.set("transpose_b", int64_t{1});
      rewriter.rewire(node, 1, *tied);
    }
    return false;
  });
}

}  // namespace

void tie_tables(Rewriter& rewriter) {
  if (!rewriter.has_any({Op::kGather})) return;
  gather_columns(rewriter);
  drop_copies(rewriter);
}

}  // namespace marquet
