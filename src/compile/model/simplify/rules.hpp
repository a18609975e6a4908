#pragma once

// The rewrites, each a Rewriter::Rule. Those that return nothing change the offered node in place.

#include "base/growing_map.hpp"
#include "compile/model/simplify/exactness.hpp"
#include "compile/model/simplify/known_sizes.hpp"
#include "compile/model/simplify/repeats.hpp"
#include "compile/model/simplify/rewriter.hpp"

namespace marquet {

// constants.cpp
bool fold_constants(Rewriter& rewriter, Node& node);
bool inline_known_branch(Rewriter& rewriter, Node& node);

// shapes.cpp. It has `sizes` follow the node.
bool simplify_shapes(Rewriter& rewriter, Node& node, KnownSizes& sizes);

// masks.cpp
// PyTorch assigns to a slice with a ScatterND, whose indices may name every element in order.
bool remove_full_scatter(Rewriter& rewriter, Node& node, KnownSizes& sizes);
// Each layer slices one boolean mask and turns it into floats. Ahead of the Slices, those Wheres are equal.
bool choose_before_slicing(Rewriter& rewriter, Node& node);

// tables.cpp: sweeps that have a Gather and a MatMul read one constant, if theirs have the same elements.
void tie_tables(Rewriter& rewriter);

// redundancy.cpp
bool remove_no_op(Rewriter& rewriter, Node& node);
// x + 0 for floats, which is x except that it turns -0 into 0.
bool remove_added_zero(Rewriter& rewriter, Node& node);
// Merges equal nodes, and equal small constants. Serves one sweep, as the last of its rules.
class CommonSubexpressions {
 public:
  bool merge(Rewriter& rewriter, Node& node);

 private:
  GrowingMap<uint64_t, ValueId> constants_;  // By hash, the first such constant.
  GrowingMap<uint64_t, ValueId> results_;    // By hash, the first output of the latest such node.
};

// layout.cpp
void merge_reshapes(Rewriter& rewriter, Node& node);
void merge_transposes(Rewriter& rewriter, Node& node);
// PyTorch swaps the last two axes of attention's keys between a Reshape that joins the others and its
// inverse.
void unwrap_matrix_transpose(Rewriter& rewriter, Node& node, KnownSizes& sizes);
void absorb_transposes_in_matmul(Rewriter& rewriter, Node& node);
// For each value, whether a Transpose reads it, directly or through elementwise nodes.
std::vector<bool> find_transposed_values(const Graph& graph);
// Moves an elementwise node ahead of the Transposes that make its inputs, so that they meet a later one.
bool sink_transposes(Rewriter& rewriter, Node& node);

// reshaped_mask.cpp: an Add of one row, between a Reshape and its inverse.
bool unwrap_row_addition(Rewriter& rewriter, Node& node);

// widening.cpp: a sweep, which says whether it changed anything.
bool widen_halves(Rewriter& rewriter, const std::function<bool(const Node&)>& is_wanted);

// einsums.cpp: likewise.
bool split_einsums(Rewriter& rewriter, const std::function<bool(const Node&)>& is_wanted);

// blocks.cpp
// A sweep that gives MatMul and Gather quantised integers in place of constants that are encoded in blocks.
void spell_out_blocks(Rewriter& rewriter);
// Makes such a constant of a DequantizeLinear in blocks.
bool encode_dequantized_blocks(Rewriter& rewriter, Node& node);

// qdq.cpp
// Has a MatMul read weights of under 8 bits ahead of their Requantize, which is TFLite's DEQUANTIZE.
void keep_narrow_weights(Rewriter& rewriter, Node& node);
// Sweeps that turn QuantizeLinear and DequantizeLinear into quantised operands.
void quantize_operands(Rewriter& rewriter);

// activations.cpp: GELU, SiLU, HardSwish and Mish.
bool recognize_activation(Rewriter& rewriter, Node& node);

// normalizations.cpp: layer and RMS normalisation, with their scale and bias.
bool recognize_normalization(Rewriter& rewriter, Node& node);

// rotations.cpp: rotary embedding. Serves one sweep, in which all layers come to share their tables.
class Rotations {
 public:
  struct Rotation {
    ValueId x = kNone;
    ValueId cosines = kNone;
    ValueId sines = kNone;
    bool interleaved = false;
  };

  explicit Rotations(Rewriter& rewriter) : rewriter_(rewriter), repeats_(rewriter) {}

  bool recognize(Node& node);

 private:
  struct Tables {
    ValueId cosines = kNone;
    ValueId sines = kNone;
    ValueId target = kNone;  // What an Expand takes to broadcast heads against them.
  };

  bool is_doubled(ValueId table, int64_t width, bool interleaved);
  bool replace(Node& node, const Rotation& rotation);

  Rewriter& rewriter_;
  Repeats repeats_;
  // By the file's tables, the number of pairs, and whether those are interleaved.
  std::map<std::tuple<ValueId, ValueId, int64_t, bool>, Tables> tables_;
};

// group_normalization.cpp
bool recognize_group_normalization(Rewriter& rewriter, Node& node);

// pointwise.cpp
bool pool_before_pointwise(Rewriter& rewriter, Node& node);
bool pointwise_before_resize(Rewriter& rewriter, Node& node);

// weights.cpp, for Conv, ConvTranspose and MatMul. The first is for GroupNormalization too.
bool fold_affine_into_weights(Rewriter& rewriter, Node& node, const Sensitivity& rounding);
void fold_input_scale_into_weights(Rewriter& rewriter, Node& node, const Sensitivity& rounding);
void fold_pad_into_conv(Rewriter& rewriter, Node& node);
bool split_batch_normalization(Rewriter& rewriter, Node& node);

}  // namespace marquet
