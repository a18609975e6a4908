// Operators that repeat, reorder or mask elements.

#include <algorithm>
#include <cstring>

#include "graph/convert.hpp"
#include "graph/layout.hpp"
#include "ops/graph_builder.hpp"
#include "ops/reference/elements.hpp"

namespace marquet {
namespace {

using namespace elements;

void infer_expand(const Inference& rule) {
  const std::optional<Shape> sizes = listed_sizes(rule, 1);
  if (sizes && rule.type(0).ranked) rule.set_shape(0, broadcast_shapes(rule.shape(0), *sizes));
}

void evaluate_expand(const Evaluation& call) {
  const TensorRef input = call.input(0);
  const TensorRef output = call.output(0);
  copy_strided(output.shape(), dtype_size(input.dtype()), input.data,
               broadcast_strides(input.shape(), output.rank()), output.data,
               row_major_strides(output.shape()));
}

void infer_tile(const Inference& rule) {
  std::optional<Shape> shape = listed_sizes(rule, 1);
  if (!shape && !rule.type(0).ranked) return;
  if (!shape) shape = Shape(rule.rank(0), kUnknown);
  const Shape input = rule.type(0).ranked ? rule.shape(0) : Shape(shape->size(), kUnknown);
  if (shape->size() != input.size()) invalid("there are {} repeats for {}", shape->size(), rule.mention(0));
  for (size_t axis = 0; axis < input.size(); ++axis) {
    (*shape)[axis] = element_count(Dims{(*shape)[axis], input[axis]});
  }
  rule.set_shape(0, std::move(*shape));
}

void evaluate_tile(const Evaluation& call) {
  const TensorRef input = call.input(0);
  const Dims input_strides = row_major_strides(input.shape());
  // Each axis becomes two, of which the outer repeats.
  Dims sizes;
  Dims strides;
  const auto add_axis = [&](int64_t size, int64_t stride) {
    if (size == 1) return;
    sizes.push_back(size);
    strides.push_back(stride);
  };
  for (int axis = 0; axis < input.rank(); ++axis) {
    add_axis(call.output(0).shape()[axis] / input.shape()[axis], 0);
    add_axis(input.shape()[axis], input_strides[axis]);
  }
  copy_strided(sizes, dtype_size(input.dtype()), input.data, strides, call.output(0).data,
               row_major_strides(sizes));
}

std::vector<ValueId> decompose_tile(GraphBuilder& builder, const Node& node) {
  const Constant* given = builder.graph().constant(node.inputs[1]);
  if (given == nullptr) return {};
  const ValueId x = node.inputs[0];
  const Ints repeats = integers_of(*given);
  // A new axis goes in front of each that repeats.
  Ints added;
  Ints sizes;
  for (const int64_t count : repeats) {
    if (count != 1) {
      added.push_back(std::ssize(sizes));
      sizes.push_back(count);
    }
    sizes.push_back(1);
  }
  if (added.empty()) return {x};
  const ValueId apart = builder.op(Op::kUnsqueeze, {x, builder.integers(added)});
  const ValueId copies = builder.op(Op::kExpand, {apart, builder.integers(sizes)});
  const ValueId shape = builder.op(Op::kMul, {builder.op(Op::kShape, {x}), builder.integers(repeats)});
  return {builder.op(Op::kReshape, {copies, shape}, {{"allowzero", 1}})};
}

// Where the axes of DepthToSpace and SpaceToDepth lie, and how a block's cells are spread over the channels.
struct BlockMove {
  explicit BlockMove(const Node& node)
      : side(node.integer("blocksize")),
        cells_innermost(choice_of(node, "mode", {"DCR", "CRD"}) == 1),
        channels(node.integer("channels_last") != 0 ? 3 : 1),
        rows(channels == 3 ? 1 : 2) {
    require(side > 0, "blocksize is {}, but must be positive", side);
  }
  int64_t side;
  bool cells_innermost;
  int channels;
  int rows;  // Columns are the next axis.
};

template <bool kToSpace>
void infer_blocks(const Inference& rule) {
  const BlockMove blocks(rule.node);
  Shape shape = rule.ranked() ? rule.shape(0) : Shape(4, kUnknown);
  if (shape.size() != 4) invalid("{} must have rank 4", rule.mention(0));
  for (int axis = 1; axis < 4; ++axis) {
    const int64_t factor = axis == blocks.channels ? checked_mul(blocks.side, blocks.side) : blocks.side;
    if (shape[axis] == kUnknown) continue;
    const bool shrinks = (axis == blocks.channels) == kToSpace;
    if (shrinks && shape[axis] % factor != 0) {
      invalid("axis {} of {} is not a multiple of {}", axis, rule.mention(0), factor);
    }
    shape[axis] = shrinks ? shape[axis] / factor : checked_mul(shape[axis], factor);
  }
  rule.set_shape(0, std::move(shape));
}

template <bool kToSpace>
void evaluate_blocks(const Evaluation& call) {
  const BlockMove blocks(call.node);
  const Shape& deep = (kToSpace ? call.input(0) : call.output(0)).shape();
  const Shape& wide = (kToSpace ? call.output(0) : call.input(0)).shape();
  const Dims d = row_major_strides(deep);
  const Dims w = row_major_strides(wide);
  const int64_t side = blocks.side;
  const int c = blocks.channels;
  const int y = blocks.rows;
  const int x = y + 1;
  const int64_t cell_step = blocks.cells_innermost ? d[c] : d[c] * wide[c];
  const int64_t channel_step = blocks.cells_innermost ? d[c] * side * side : d[c];
  // Batch, channel, block row, row in the block, block column, column in the block.
  const Dims sizes{deep[0], wide[c], deep[y], side, deep[x], side};
  const Dims deep_strides{d[0], channel_step, d[y], cell_step * side, d[x], cell_step};
  const Dims wide_strides{w[0], w[c], w[y] * side, w[y], w[x] * side, w[x]};
  copy_strided(sizes, dtype_size(call.input(0).dtype()), call.input(0).data,
               kToSpace ? deep_strides : wide_strides, call.output(0).data,
               kToSpace ? wide_strides : deep_strides);
}

// Splits the input into six axes, permutes them, and joins them into four again.
template <bool kToSpace>
std::vector<ValueId> decompose_blocks(GraphBuilder& builder, const Node& node) {
  enum : int64_t { kBatch, kChannel, kRow, kCellRow, kColumn, kCellColumn };
  const BlockMove blocks(node);
  const int64_t side = blocks.side;
  const Ints depth =
      blocks.cells_innermost ? Ints{kChannel, kCellRow, kCellColumn} : Ints{kCellRow, kCellColumn, kChannel};
  Ints deep{kBatch, kRow, kColumn};
  deep.insert(deep.begin() + blocks.channels, depth.begin(), depth.end());
  Ints wide{kBatch, kRow, kCellRow, kColumn, kCellColumn};
  wide.insert(blocks.channels == 1 ? wide.begin() + 1 : wide.end(), kChannel);
  const Ints& from = kToSpace ? deep : wide;

  // Sizes may be open, so they are computed from the input's shape.
  Ints grown(4, 1);
  Ints shrunk(4, 1);
  (kToSpace ? shrunk : grown)[blocks.channels] = side * side;
  for (const int axis : {blocks.rows, blocks.rows + 1}) (kToSpace ? grown : shrunk)[axis] = side;
  const ValueId x = node.inputs[0];
  const ValueId outer = builder.op(Op::kDiv, {builder.op(Op::kShape, {x}), builder.integers(shrunk)});
  const ValueId sizes = builder.op(Op::kConcat, {outer, builder.integers({side})}, {{"axis", 0}});
  const int64_t size_of[] = {0, blocks.channels, blocks.rows, 4, blocks.rows + 1, 4};
  Ints picks;
  for (const int64_t part : from) picks.push_back(size_of[part]);
  Ints permutation;
  for (const int64_t part : kToSpace ? wide : deep)
    permutation.push_back(std::ranges::find(from, part) - from.begin());

  const Attributes exact{{"allowzero", 1}};
  const ValueId split =
      builder.op(Op::kReshape, {x, builder.op(Op::kGather, {sizes, builder.integers(picks)})}, exact);
  const ValueId moved = builder.op(Op::kTranspose, {split}, {{"perm", permutation}});
  return {builder.op(Op::kReshape, {moved, builder.op(Op::kMul, {outer, builder.integers(grown)})}, exact)};
}

void infer_reverse_sequence(const Inference& rule) {
  require_kind(rule, 1, kIntegers);
  if (!rule.type(0).ranked) return;
  const int batch = normalize_axis(rule.node.integer("batch_axis"), rule.rank(0));
  require(batch != normalize_axis(rule.node.integer("time_axis"), rule.rank(0)),
          "axis {} is both the batch axis and the time axis", batch);
  if (!sizes_agree(rule.type(1).count(), rule.shape(0)[batch])) {
    invalid("{} must have one length per batch row of {}", rule.mention(1), rule.mention(0));
  }
  rule.set_shape(0, rule.shape(0));
}

void evaluate_reverse_sequence(const Evaluation& call) {
  const TensorRef input = call.input(0);
  const int batch = normalize_axis(call.node.integer("batch_axis"), input.rank());
  const int time = normalize_axis(call.node.integer("time_axis"), input.rank());
  const int64_t size = dtype_size(input.dtype());
  const Dims strides = row_major_strides(input.shape());
  Dims backwards = strides;
  backwards[time] = -strides[time];
  Dims part(input.shape());
  part[batch] = 1;
  std::memcpy(call.output(0).data, input.data, input.bytes());
  int64_t start = 0;
  for (const int64_t length : indices_of(call.input(1), call.scratch)) {
    if (length < 0 || length > input.shape()[time]) {
      fail(Fault::kInvalidInput, "the length {} is outside a time axis of size {}", length,
           input.shape()[time]);
    }
    part[time] = length;
    const int64_t last = start + std::max<int64_t>(length - 1, 0) * strides[time];
    copy_strided(part, size, input.as<std::byte>() + last * size, backwards,
                 call.output(0).as<std::byte>() + start * size, strides);
    start += strides[batch];
  }
}

void infer_trilu(const Inference& rule) {
  require_kind(rule, 1, kIntegers);
  require_single(rule, 1);
  if (!rule.type(0).ranked) return;
  if (rule.rank(0) < 2) invalid("{} must have rank 2 or more", rule.mention(0));
  rule.set_shape(0, rule.shape(0));
}

void evaluate_trilu(const Evaluation& call) {
  const TensorRef output = call.output(0);
  const AroundAxis around(output.shape(), output.rank() - 2);
  const int64_t columns = around.inner;
  const int64_t diagonal =
      std::clamp(call.input(1) ? first_of<int64_t>(call.input(1)) : 0, -around.length, columns);
  const bool upper = call.node.integer("upper") != 0;
  const int64_t size = dtype_size(output.dtype());
  std::memcpy(output.data, call.input(0).data, output.bytes());
  for (int64_t row = 0; row < around.outer * around.length; ++row) {
    const int64_t split = std::clamp<int64_t>(row % around.length + diagonal + (upper ? 0 : 1), 0, columns);
    std::memset(output.as<std::byte>() + (row * columns + (upper ? 0 : split)) * size, 0,
                (upper ? split : columns - split) * size);
  }
}

template <bool kToSpace>
constexpr OpDef block_move(Op op) {
  return {
      .op = op,
      .summary = "As in ONNX, in either `mode`. With `channels_last`, the input and output are N, H, W, C.",
      .attributes = "blocksize:int mode:string channels_last:int",
      .flags = kMovesData,
      .infer = infer_blocks<kToSpace>,
      .evaluate = evaluate_blocks<kToSpace>,
      .decompose = decompose_blocks<kToSpace>};
}

constexpr OpDef kRearrangeOps[] = {
    {.op = Op::kExpand,
     .summary = "As in ONNX.",
     .inputs = {2, 2},
     .flags = kMovesData,
     .shape_inputs = 0b10,
     .infer = infer_expand,
     .evaluate = evaluate_expand},
    {.op = Op::kTile,
     .summary = "As in ONNX.",
     .inputs = {2, 2},
     .flags = kMovesData,
     .shape_inputs = 0b10,
     .infer = infer_tile,
     .evaluate = evaluate_tile,
     .decompose = decompose_tile},
    block_move<true>(Op::kDepthToSpace),
    block_move<false>(Op::kSpaceToDepth),
    {.op = Op::kReverseSequence,
     .summary = "As in ONNX, on any two axes.",
     .inputs = {2, 2},
     .attributes = "batch_axis:int=1 time_axis:int",
     .flags = kMovesData,
     .infer = infer_reverse_sequence,
     .evaluate = evaluate_reverse_sequence},
    {.op = Op::kTrilu,
     .summary = "As in ONNX.",
     .inputs = {1, 2},
     .attributes = "upper:int=1",
     .flags = kWidensQuantized,
     .infer = infer_trilu,
     .evaluate = evaluate_trilu},
};

}  // namespace

std::span<const OpDef> rearrange_ops() { return kRearrangeOps; }

}  // namespace marquet
