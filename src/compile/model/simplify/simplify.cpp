#include "compile/model/simplify.hpp"

#include <algorithm>

#include "compile/model/simplify/rules.hpp"

namespace marquet {
namespace {

// Folds and merges, but leaves what later rules can use as it is: quantised weights, and a large transposed
// constant, which a MatMul reads without a copy.
void tidy(Rewriter& rewriter) {
  constexpr int64_t kLarge = 4096;
  CommonSubexpressions common;
  KnownSizes sizes(rewriter);
  const bool reads_sizes = rewriter.has_any({Op::kShape, Op::kIf});
  const auto by_sizes = [&](Node& node) {
    unwrap_matrix_transpose(rewriter, node, sizes);
    return simplify_shapes(rewriter, node, sizes) || remove_full_scatter(rewriter, node, sizes) ||
           choose_before_slicing(rewriter, node);
  };
  rewriter.sweep([&](Node& node) {
    const bool waits = node.op == Op::kDequantizeLinear || node.op == Op::kRequantize ||
                       (node.op == Op::kTranspose && rewriter.type(node.inputs[0]).count() >= kLarge);
    absorb_transposes_in_matmul(rewriter, node);
    return remove_no_op(rewriter, node) || (!waits && fold_constants(rewriter, node)) ||
           (reads_sizes && by_sizes(node)) || inline_known_branch(rewriter, node) ||
           common.merge(rewriter, node);
  });
}

void settle_quantized_weights(Rewriter& rewriter, bool reads_encodings) {
  if (!reads_encodings) {
    if (rewriter.has_any({Op::kMatMul, Op::kGather})) spell_out_blocks(rewriter);
  } else if (rewriter.has_any({Op::kDequantizeLinear, Op::kRequantize})) {
    rewriter.sweep([&](Node& node) {
      keep_narrow_weights(rewriter, node);
      return encode_dequantized_blocks(rewriter, node);
    });
  }
}

void fold_and_recognize(Rewriter& rewriter) {
  const Sensitivity rounding = Sensitivity::to_rounding(rewriter.graph, rewriter.is_sensitive);
  const Sensitivity sign = Sensitivity::to_sign_of_zero(rewriter.graph, rewriter.is_sensitive);
  Rotations rotations(rewriter);
  rewriter.sweep([&](Node& node) {
    return remove_no_op(rewriter, node) || fold_constants(rewriter, node) ||
           (!sign.of(node.outputs[0]) && remove_added_zero(rewriter, node)) ||
           (!rounding.of(node.outputs[0]) && recognize_activation(rewriter, node)) ||
           rotations.recognize(node) || recognize_normalization(rewriter, node) ||
           recognize_group_normalization(rewriter, node);
  });
}

void cancel_moves(Rewriter& rewriter) {
  const auto moves = [](const Node& node) { return node.op == Op::kTranspose || node.def->is(kReshapes); };
  if (std::ranges::none_of(rewriter.graph.nodes, moves)) return;
  const std::vector<bool> transposed = find_transposed_values(rewriter.graph);
  KnownSizes sizes(rewriter);
  rewriter.sweep([&](Node& node) {
    if (unwrap_row_addition(rewriter, node)) return true;
    unwrap_matrix_transpose(rewriter, node, sizes);
    merge_reshapes(rewriter, node);
    merge_transposes(rewriter, node);
    absorb_transposes_in_matmul(rewriter, node);
    return remove_no_op(rewriter, node) || (transposed[node.outputs[0]] && sink_transposes(rewriter, node));
  });
}

// It also folds what cancel_moves() has built on constants.
void fold_into_weights(Rewriter& rewriter) {
  if (!rewriter.has_any({Op::kConv, Op::kConvTranspose, Op::kMatMul, Op::kGroupNormalization,
                         Op::kBatchNormalization, Op::kTranspose, Op::kReshape})) {
    return;
  }
  const Sensitivity rounding = Sensitivity::to_rounding(rewriter.graph, rewriter.is_sensitive);
  rewriter.sweep([&](Node& node) {
    fold_pad_into_conv(rewriter, node);
    fold_input_scale_into_weights(rewriter, node, rounding);
    return fold_constants(rewriter, node) || fold_affine_into_weights(rewriter, node, rounding) ||
           split_batch_normalization(rewriter, node);
  });
}

// After batch norm has been folded, which a move would part from its convolution.
void shrink_pointwise(Rewriter& rewriter) {
  if (!rewriter.has_any({Op::kAveragePool, Op::kResize})) return;
  rewriter.sweep([&](Node& node) {
    return pool_before_pointwise(rewriter, node) || pointwise_before_resize(rewriter, node);
  });
}

void list_once(std::vector<std::string>& names) {
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
}

}  // namespace

void simplify(Graph& graph, bool is_sensitive, const Limits& limits, const Preferences& preferences) {
  remove_dead_code(graph);
  Rewriter rewriter(graph, limits, is_sensitive);
  tidy(rewriter);
  tie_tables(rewriter);
  if (widen_halves(rewriter, preferences.wants_float32)) tidy(rewriter);
  if (split_einsums(rewriter, preferences.wants_parts)) tidy(rewriter);
  settle_quantized_weights(rewriter, preferences.reads_encodings);
  quantize_operands(rewriter);
  fold_and_recognize(rewriter);
  cancel_moves(rewriter);
  fold_into_weights(rewriter);
  shrink_pointwise(rewriter);
  remove_dead_code(graph);
  for (Node& node : graph.nodes) {
    std::erase(node.sources, node.name);
    list_once(node.sources);
  }
}

std::vector<bool> find_sensitive_nodes(const Graph& graph, bool is_sensitive) {
  const Sensitivity rounding = Sensitivity::to_rounding(graph, is_sensitive);
  const Sensitivity sign = Sensitivity::to_sign_of_zero(graph, is_sensitive);
  std::vector<bool> found;
  found.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    found.push_back(std::ranges::any_of(node.outputs,
                                        [&](ValueId value) { return rounding.of(value) || sign.of(value); }));
  }
  return found;
}

void remove_dead_code(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (const ValueId output : graph.outputs) needed[output] = true;
  for (const State& state : graph.states) needed[state.after] = true;
  const auto is_dead = [&](const Node& node) {
    return std::none_of(node.outputs.begin(), node.outputs.end(),
                        [&](ValueId value) { return needed[value]; });
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (is_dead(*node)) {
      graph.folded_names.push_back(node->name);
      graph.folded_names.insert(graph.folded_names.end(), node->sources.begin(), node->sources.end());
      continue;
    }
    for (const ValueId input : node->inputs) {
      if (input != kNone) needed[input] = true;
    }
  }
  std::erase_if(graph.nodes, is_dead);
  for (size_t value = 0; value < needed.size(); ++value) {
    if (!needed[value]) graph.values[value].constant = nullptr;
  }
}

}  // namespace marquet
