// Layers that rearrange, repeat, join or pad their inputs.

#include <numeric>

#include "base/dims.hpp"
#include "formats/armnn/site.hpp"

namespace marquet::armnn {
namespace {

// A size of -1 has wrapped round.
void reshape_layer(Site& site) {
  Ints sizes = site.list("shape");
  std::ranges::replace(sizes, int64_t{UINT32_MAX}, -1);
  site.finish_copy(site.reshape(site.inputs[0], sizes));
}

void transpose_layer(Site& site) { site.finish_copy(site.transpose(site.inputs[0], site.list("axes"))); }

// Its list has the place to which each axis goes.
void permute(Site& site) {
  const Ints& places = site.list("axes");
  Ints order(places.size(), -1);
  for (size_t axis = 0; axis < places.size(); ++axis) {
    require(places[axis] < std::ssize(order) && order[places[axis]] < 0, "{} is not a permutation", places);
    order[places[axis]] = static_cast<int64_t>(axis);
  }
  site.finish_copy(site.transpose(site.inputs[0], order));
}

// From pairs to all that come before, and then all that come after.
Ints unpaired(const Ints& pairs) {
  require(pairs.size() % 2 == 0, "{} is not a list of pairs", pairs);
  Ints values(pairs.size());
  for (size_t i = 0; i < pairs.size(); ++i) values[i / 2 + i % 2 * (pairs.size() / 2)] = pairs[i];
  return values;
}

// The value for a quantised tensor is the integer that the result stores.
void pad(Site& site) {
  if (TensorType wanted = site.declared[0];
      wanted.quantization && !same_quantization(wanted, site.type(site.inputs[0]))) {
    wanted.ranked = false;
    wanted.shape.clear();
    site.inputs[0] = site.builder.op_as(wanted, Op::kRequantize, {site.widened(site.inputs[0])});
  }
  const TensorType input = site.type(site.inputs[0]);
  const double given = site.number("value");
  const ValueId value =
      input.quantization
          ? site.scalar((given - input.quantization->zero_points[0]) * input.quantization->scales[0])
          : site.builder.scalar(input.dtype, given);
  site.finish(Op::kPad, {site.inputs[0], site.ints(unpaired(site.list("pads"))), value},
              {{"mode", site.choice("mode", {"constant", "reflect", "symmetric"})}});
}

void tile(Site& site) { site.finish(Op::kTile, {site.inputs[0], site.ints(site.list("multiples"))}); }

void broadcast_to(Site& site) { site.finish(Op::kExpand, {site.inputs[0], site.ints(site.list("shape"))}); }

void splitter(Site& site) {
  const int64_t count = checked_mul(site.integer("outputs"), site.rank(site.inputs[0]));
  require(count > 0 && std::ssize(site.list("origins")) == count && std::ssize(site.list("sizes")) == count,
          "each view needs an origin and a size on every axis of the input");
  const Ints &origins = site.list("origins"), &sizes = site.list("sizes");
  if (!site.shape_in_file || site.shape_in_file == site.type(site.inputs[0]).shape) {
    site.outputs = site.builder.op_with_outputs(site.declared.size(), Op::kSplit, site.inputs,
                                                {{"origins", origins}, {"sizes", sizes}});
    return;
  }
  Ints starts, ends;
  for (size_t i = 0; i < origins.size(); ++i) {
    ends.push_back(site.follows_axis(starts.size(), origins[i], sizes[i]) ? INT64_MAX
                                                                          : origins[i] + sizes[i]);
    starts.push_back(origins[i]);
    if (std::ssize(starts) < site.rank(site.inputs[0])) continue;
    site.outputs.push_back(site.op(Op::kSlice, {site.inputs[0], site.ints(std::exchange(starts, {})),
                                                site.ints(std::exchange(ends, {}))}));
  }
}

// For views that form a grid or leave gaps, which are zero.
void place_views(Site& site, const std::vector<Ints>& origins) {
  Shape whole = site.declared[0].is_static() ? site.declared[0].shape : Shape(origins[0].size());
  require(whole.size() == origins[0].size(), "its output lacks the views' rank");
  for (size_t view = 0; view < origins.size(); ++view) {
    for (size_t axis = 0; axis < whole.size(); ++axis)
      whole[axis] = std::max(whole[axis], origins[view][axis] + site.shape(site.inputs[view])[axis]);
  }
  const ValueId zero = site.builder.scalar(site.type(site.inputs[0]).real_dtype(), 0);
  ValueId result = site.op(Op::kExpand, {zero, site.ints(whole)});
  for (size_t view = 0; view < origins.size(); ++view) {
    result =
        site.op(Op::kUpdateSlice, {result, site.dequantized(site.inputs[view]), site.ints(origins[view])});
  }
  site.outputs = {result};
}

// The origins decide the axis and the order: many applications never set the descriptor's axis.
void concat(Site& site) {
  const int64_t rank = site.integer("rank");
  const Ints& flat = site.list("origins");
  require(rank > 0 && !flat.empty() && std::ssize(flat) == checked_mul(rank, std::ssize(site.inputs)),
          "each input needs a view, with an origin on every axis");
  int64_t axis = std::min(site.integer("concat_axis"), rank - 1);
  std::vector<Ints> origins;
  for (const ValueId input : site.inputs) {
    require(site.rank(input) == rank, "input {} lacks the views' rank", origins.size());
    const auto first = flat.begin() + std::ssize(origins) * rank;
    origins.emplace_back(first, first + rank);
    for (int64_t i = 0; i < rank; ++i) axis = first[i] != 0 ? i : axis;
  }
  std::vector<size_t> views(origins.size());
  std::iota(views.begin(), views.end(), 0);
  std::ranges::stable_sort(views, {}, [&](size_t view) { return origins[view][axis]; });
  std::vector<ValueId> parts;
  Ints next(rank);
  for (const size_t view : views) {
    if (origins[view] != next) {
      if (!site.declared[0].is_static() && site.layer.outputs[0] &&
          site.layer.outputs[0]->shape != site.declared[0].shape)
        unsupported("its views have a size built in that `shapes` changes");
      return place_views(site, origins);
    }
    next[axis] += site.size(site.inputs[view], axis);
    parts.push_back(site.inputs[view]);
  }
  site.finish(Op::kConcat, parts, {{"axis", axis}});
}

// The TFLite parser leaves a negative axis wrapped round.
void stack(Site& site) {
  const int64_t axis = static_cast<int32_t>(site.integer("axis"));
  for (ValueId& input : site.inputs) input = site.op(Op::kUnsqueeze, {input, site.ints({axis})});
  site.finish(Op::kConcat, site.inputs, {{"axis", axis}});
}

void channel_shuffle(Site& site) {
  const ValueId x = site.inputs[0];
  const Shape sizes = site.shape(x);
  const int axis = normalize_axis(site.integer("axis"), site.rank(x));
  const int64_t groups = site.integer("groups");
  require(groups > 0 && sizes[axis] % groups == 0, "{} channels don't form {} groups", sizes[axis], groups);
  Shape grouped = sizes;
  grouped[axis] /= groups;
  grouped.insert(grouped.begin() + axis, groups);
  const ValueId moved =
      site.transpose(site.reshape(x, grouped), moving_axis(site.rank(x) + 1, axis, axis + 1));
  site.outputs = {site.reshape(moved, sizes)};
}

ValueId by_depth(const Site& site, Op op) {
  return site.op(
      op, site.inputs,
      {{"blocksize", site.integer("block")}, {"channels_last", int64_t{site.has_channels_last()}}});
}
void depth_to_space(Site& site) { site.finish_copy(by_depth(site, Op::kDepthToSpace)); }
void space_to_depth(Site& site) { site.outputs = {by_depth(site, Op::kSpaceToDepth)}; }

// The axes that SpaceToBatchNd and BatchToSpaceNd cut into blocks.
struct Blocking {
  explicit Blocking(const Site& site)
      : blocks(site.list("blocks")), margins(unpaired(site.list("margins"))), axes(blocks.size()) {
    require(!blocks.empty() && blocks.size() < kMaxRank && margins.size() == 2 * blocks.size() &&
                std::ranges::count(blocks, 0) == 0,
            "it needs a block size above 0 and two margins for each spatial axis");
    site.require_rank(site.inputs[0], static_cast<int>(blocks.size()) + 2);
    std::iota(axes.begin(), axes.end(), site.has_channels_last() ? 1 : 2);
  }

  // Takes a tensor whose spatial axes are each split into a place and an offset to the offsets, then the
  // rest.
  Ints offsets_first() const {
    Ints order;
    for (size_t i = 0; i < axes.size(); ++i) order.push_back(axes[i] + static_cast<int64_t>(i) + 1);
    for (int64_t axis = 0; axis < 2 * std::ssize(axes) + 2; ++axis) {
      if (std::ranges::count(order, axis) == 0) order.push_back(axis);
    }
    return order;
  }

  Ints blocks;
  Ints margins;
  Ints axes;
};

void space_to_batch(Site& site) {
  const Blocking how(site);
  const ValueId padded =
      site.op(Op::kPad, {site.inputs[0], site.ints(how.margins), kNone, site.ints(how.axes)});
  Shape result = site.shape(padded);
  Shape split = result;
  for (size_t i = how.axes.size(); i-- > 0;) {
    const int64_t axis = how.axes[i];
    require(result[axis] % how.blocks[i] == 0, "the padded size {} is no multiple of the block size {}",
            result[axis], how.blocks[i]);
    split[axis] = result[axis] /= how.blocks[i];
    split.insert(split.begin() + axis + 1, how.blocks[i]);
    result[0] = checked_mul(result[0], how.blocks[i]);
  }
  site.outputs = {site.reshape(site.transpose(site.reshape(padded, split), how.offsets_first()), result)};
}

void batch_to_space(Site& site) {
  const Blocking how(site);
  Shape whole = site.shape(site.inputs[0]);
  require(whole[0] % element_count(how.blocks) == 0, "a batch of {} doesn't fill blocks of {}", whole[0],
          how.blocks);
  whole[0] /= element_count(how.blocks);
  Shape split = how.blocks;
  split.insert(split.end(), whole.begin(), whole.end());
  const Ints forward = how.offsets_first();
  Ints order(forward.size());
  for (size_t place = 0; place < order.size(); ++place) order[forward[place]] = static_cast<int64_t>(place);
  Ints starts, ends;
  for (size_t i = 0; i < how.axes.size(); ++i) {
    const int64_t size = whole[how.axes[i]] = checked_mul(whole[how.axes[i]], how.blocks[i]);
    starts.push_back(how.margins[i]);
    ends.push_back(size - how.margins[how.axes.size() + i]);
    require(starts[i] <= ends[i], "the crops take more than the {} elements of an axis", size);
  }
  const ValueId joined = site.reshape(site.transpose(site.reshape(site.inputs[0], split), order), whole);
  site.outputs = {site.op(Op::kSlice, {joined, site.ints(starts), site.ints(ends), site.ints(how.axes)})};
}

constexpr Translation kMovementLayers[] = {
    {Kind::kBatchToSpaceNd, batch_to_space},
    {Kind::kBroadcastTo, broadcast_to},
    {Kind::kChannelShuffle, channel_shuffle},
    {Kind::kConcat, concat},
    {Kind::kDepthToSpace, depth_to_space},
    {Kind::kPad, pad},
    {Kind::kPermute, permute},
    {Kind::kReshape, reshape_layer},
    {Kind::kSpaceToBatchNd, space_to_batch},
    {Kind::kSpaceToDepth, space_to_depth},
    {Kind::kSplitter, splitter},
    {Kind::kStack, stack},
    {Kind::kTile, tile},
    {Kind::kTranspose, transpose_layer},
};

}  // namespace

std::span<const Translation> movement_layers() { return kMovementLayers; }

}  // namespace marquet::armnn
