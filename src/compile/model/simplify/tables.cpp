// Finds a table of embeddings that a file holds twice: as it is for a Gather, and transposed for the MatMul
// that scores the same tokens.

#include <algorithm>
#include <cstring>

#include "base/interruption.hpp"
#include "compile/model/simplify/rules.hpp"
#include "graph/stored_bytes.hpp"

namespace marquet {
namespace {

// Rows of a mapped file that are never looked up take no memory, and comparing would read them all.
bool is_table(const Graph& graph, ValueId value) {
  const Constant* constant = graph.constant(value);
  return constant && constant->shape().size() == 2 && is_float(constant->dtype()) && !constant->blocks() &&
         (constant->stored_bits() == 16 || constant->stored_bits() == 32) &&
         !constant->stored()->origin().mapped;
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

}  // namespace

void tie_tables(Rewriter& rewriter) {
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

}  // namespace marquet
