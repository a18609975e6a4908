// Pad, Expand, Tile, DepthToSpace, SpaceToDepth and Permute, as moves.

#include <cstring>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/moves.hpp"
#include "backends/cpu/common/operands.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/pad.hpp"

namespace marquet::cpu {
namespace {

bool moves_bytes(const Lowering& lowering, const Node& node) {
  return stores_alike(lowering, node.inputs[0], node.outputs[0]) && lowering.type(node.inputs[0]).count() > 0;
}

// Adds the moves that fill indices [begin, end) of `axis` across `region`, from `origin` on. On that axis,
// the region is what has been written so far. False if the border repeats too often for moves to pay.
bool add_border(std::vector<Move>& moves, PadMode mode, int axis, int64_t begin, int64_t end,
                const Dims& origin, const Dims& region) {
  constexpr size_t kMostMoves = 64;
  const auto source = [&](int64_t index) {
    return origin[axis] + pad_source(mode, index - origin[axis], region[axis]);
  };
  while (begin < end) {
    Move move{.source = Move::kFiller, .from_origin = origin, .to_origin = origin};
    int64_t count = end - begin;
    int64_t step = 0;
    if (mode != PadMode::kConstant) {
      move.source = Move::kOutput;
      move.from_origin[axis] = source(begin);
      if (count > 1) step = source(begin + 1) - source(begin);
      for (count = 1; begin + count < end && source(begin + count) == move.from_origin[axis] + count * step;)
        ++count;
    }
    move.to_origin[axis] = begin;
    for (int other = 0; other < std::ssize(region); ++other) {
      move.loop(other == axis ? count : region[other], {other, other == axis ? step : 1}, {other});
    }
    moves.push_back(std::move(move));
    if (moves.size() > kMostMoves) return false;
    begin += count;
  }
  return true;
}

std::optional<MoveKernel::Element> filler_of(const Lowering& lowering, const Node& node) {
  MoveKernel::Element filler{};
  const TensorType& type = lowering.type(node.outputs[0]);
  const Constant* given = lowering.constant(node.input(2));
  if (given != nullptr && given->count() == 1 && stores_alike(lowering, node.inputs[2], node.outputs[0])) {
    std::memcpy(filler.data(), given->bytes(), dtype_size(type.dtype));
    return filler;
  }
  const std::optional<double> value = pad_value_of(lowering.graph(), node);
  if (!value) return std::nullopt;
  const float real = static_cast<float>(*value);
  const TensorType one(type.dtype, {}, type.quantization);
  int64_t stored = 0;
  from_real(&real, {&one, &stored});
  std::memcpy(filler.data(), &stored, sizeof(stored));
  return filler;
}

// Expand and Tile.
struct Repetition : MoveSetup {
  using MoveSetup::MoveSetup;

  template <class Visit>
  static void for_each_loop(std::span<const int64_t> from, std::span<const int64_t> to, const Visit& visit) {
    const int added = static_cast<int>(to.size() - from.size());
    for (int axis = 0; axis < std::ssize(to); ++axis) {
      const int64_t size = axis < added ? 1 : from[axis - added];
      visit({.count = to[axis] / size, .from = {}, .to = {axis, size}});
      visit({.count = size, .from = {axis - added}, .to = {axis}});
    }
  }

  static bool fits(std::span<const int64_t> from, std::span<const int64_t> to) {
    int loops = 0;
    for_each_loop(from, to, [&](const Move::Loop& loop) { loops += loop.count == 1 ? 0 : 1; });
    return loops <= kMaxRank;
  }

  static Along start(std::span<const int64_t> /*from*/) { return {}; }
};

}  // namespace

bool lower_pad(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const std::optional<Padding> padding = padding_of(lowering.graph(), node);
  if (!padding || !moves_bytes(lowering, node)) return false;
  const auto filler = padding->mode == PadMode::kConstant ? filler_of(lowering, node) : MoveKernel::Element{};
  if (!filler) return false;
  const Shape& padded = lowering.type(node.outputs[0]).shape;
  const int rank = static_cast<int>(padded.size());
  Dims region(lowering.type(node.inputs[0]).shape);
  std::vector<Move> moves(1);
  for (int axis = 0; axis < rank; ++axis) {
    region[axis] += std::min<int64_t>(padding->before[axis], 0) + std::min<int64_t>(padding->after[axis], 0);
    if (region[axis] <= 0) return false;
    moves[0].from_origin.push_back(std::max<int64_t>(-padding->before[axis], 0));
    moves[0].to_origin.push_back(std::max<int64_t>(padding->before[axis], 0));
    moves[0].loop(region[axis], {axis}, {axis});
  }
  // From the inside out, so that the later borders are long runs.
  const Order order = lowering.order(node.inputs[0]);
  Dims origin = moves[0].to_origin;
  for (int place = rank; place-- > 0;) {
    const int axis = order[place];
    if (!add_border(moves, padding->mode, axis, 0, origin[axis], origin, region) ||
        !add_border(moves, padding->mode, axis, origin[axis] + region[axis], padded[axis], origin, region)) {
      return false;
    }
    origin[axis] = 0;
    region[axis] = padded[axis];
  }
  return add_moves(lowering, target, "pad", id, order, std::move(moves), *filler);
}

bool lower_repetition(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (!moves_bytes(lowering, node)) return false;
  const bool keeps_rank = lowering.type(node.inputs[0]).rank() == lowering.type(node.outputs[0]).rank();
  return add_step(lowering, move_step(lowering, id, keeps_rank ? lowering.order(node.inputs[0]) : Order()),
                  "repeat", copy_kernels(target.isa).isa,
                  resizing<SingleMoveKernel<Repetition>>(Repetition(lowering, target, id)));
}

bool lower_permute(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const Constant* given = lowering.constant(node.inputs[1]);
  if (given == nullptr || !moves_bytes(lowering, node)) return false;
  const Shape& shape = lowering.type(node.outputs[0]).shape;
  const int rank = static_cast<int>(shape.size());
  const Ints axes = integers_of(*given);
  Move move;
  for (int axis = 0; axis < rank; ++axis)
    move.loop(shape[axis], {static_cast<int>((axes[axis] + rank) % rank)}, {axis});
  return add_moves(lowering, target, "permute", id, Order(), {move});
}

bool lower_depth_and_space(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (!moves_bytes(lowering, node)) return false;
  const bool spreads = node.op == Op::kDepthToSpace;
  const Shape& deep = lowering.type(spreads ? node.inputs[0] : node.outputs[0]).shape;
  const bool channels_last = node.integer("channels_last") != 0;
  const int channel = channels_last ? 3 : 1;
  const int row = channels_last ? 1 : 2;
  const int64_t block = node.integer("blocksize");
  const int64_t channels = deep[channel] / (block * block);
  const bool channel_major = node.text("mode") == "CRD";
  const int64_t cell = channel_major ? 1 : channels;
  Move move;
  const auto loop = [&](int64_t count, Along in_depth, Along in_space) {
    move.loop(count, spreads ? in_depth : in_space, spreads ? in_space : in_depth);
  };
  loop(deep[0], {0}, {0});
  loop(channels, {channel, channel_major ? block * block : 1}, {channel});
  loop(deep[row], {row}, {row, block});
  loop(deep[row + 1], {row + 1}, {row + 1, block});
  loop(block, {channel, block * cell}, {row});
  loop(block, {channel, cell}, {row + 1});
  return add_moves(lowering, target, spreads ? "depth_to_space" : "space_to_depth", id,
                   lowering.order(node.inputs[0]), {move});
}

}  // namespace marquet::cpu
