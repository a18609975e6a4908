// Operators that reshape, cut, join, pad and rearrange tensors, and those that read or make shapes.

#include <algorithm>
#include <numeric>
#include <utility>

#include "formats/slice_axes.hpp"
#include "formats/tflite/call.hpp"

namespace marquet::tflite {
namespace {

constexpr int64_t kFarEnd = INT64_MAX;

// Sparse constants are made dense as they are read.
void densify(Call& call) { call.set(call.input(0)); }

// Old files have the shape among the options, where [0] stands for a scalar.
void reshape(Call& call) {
  constexpr List<int32_t> kNewShape{0};
  const Ints shape = call.options.integers(kNewShape);
  if (call.has(1) && (call.type(call.input(1)).ranked ? call.rank(call.input(1)) == 1 : shape.empty())) {
    call.set(call.reshape(call.input(0), call.list(1)));
    return;
  }
  call.set(call.reshape(call.input(0), call.ints(shape == Ints{0} ? Ints{} : shape)));
}

void squeeze(Call& call) {
  constexpr List<int32_t> kAxes{0};
  const Ints axes = call.options.integers(kAxes);
  call.set(call.op(Op::kSqueeze, {call.input(0), axes.empty() ? kNone : call.ints(axes)}));
}

void expand_dims(Call& call) { call.set(call.op(Op::kUnsqueeze, {call.input(0), call.list(1)})); }

void transpose(Call& call) {
  if (!call.known(call.input(1))) {
    call.set(call.op(Op::kPermute, {call.input(0), call.list(1)}));
    return;
  }
  Ints order = *call.known(call.input(1));
  for (int64_t& axis : order) axis = normalize_axis(axis, std::ssize(order));
  if (order.empty()) {
    call.set(call.input(0));
    return;
  }
  Ints sorted = order;
  std::sort(sorted.begin(), sorted.end());
  require(std::adjacent_find(sorted.begin(), sorted.end()) == sorted.end(),
          "the permutation names an axis twice");
  call.set(call.transpose(call.input(0), order));
}

void concatenation(Call& call) {
  constexpr Scalar<int32_t> kAxis{0};
  constexpr Scalar<int8_t> kActivation{1};
  std::vector<ValueId> parts = call.inputs();
  for (ValueId& part : parts) {
    if (!call.type(part).quantization || !call.declared().quantization)
      part = call.relabel(part, call.declared());
    if (call.type(part).ranked && call.rank(part) == 0) part = call.reshape(part, call.ints({1}));
  }
  call.emit_activated(call.options[kActivation], Op::kConcat, parts, {{"axis", call.options[kAxis]}});
}

void pack(Call& call) {
  constexpr Scalar<int32_t> kCount{0}, kAxis{1};
  std::vector<ValueId> parts = call.inputs();
  require(call.options[kCount] == std::ssize(parts), "it has {} inputs, not {}", parts.size(),
          call.options[kCount]);
  for (ValueId& part : parts) {
    part = call.op(Op::kUnsqueeze, {call.relabel(part, call.declared()), call.ints({call.options[kAxis]})});
  }
  call.emit(Op::kConcat, parts, {{"axis", call.options[kAxis]}});
}

// The options of UNPACK, SPLIT and SPLIT_V start with the number of parts.
std::vector<ValueId> parts_of(const Call& call, ValueId input, int64_t axis, ValueId sizes) {
  constexpr Scalar<int32_t> kCount{0};
  call.require_outputs(call.options[kCount]);
  require(call.output_count() > 0, "it has no outputs");
  return call.builder.op_with_outputs(call.output_count(), Op::kSplit, {input, sizes}, {{"axis", axis}});
}

void unpack(Call& call) {
  constexpr Scalar<int32_t> kAxis{1};
  const int64_t axis = call.options[kAxis];
  for (const ValueId part : parts_of(call, call.input(0), axis, call.ints(Ints(call.output_count(), 1)))) {
    call.set(call.op(Op::kSqueeze, {part, call.ints({axis})}));
  }
}

// The axis of SPLIT or SPLIT_V, which may be known only at run time.
class SplitAxis {
 public:
  SplitAxis(Call& call, ValueId input, size_t operand)
      : call_(call), input_(input), fixed_(call.known_scalar(operand, "the axis")) {
    if (fixed_) {
      fixed_ = normalize_axis(*fixed_, call.rank(input));
      length_ = call.sizes(input, *fixed_, *fixed_ + 1);
    } else {
      axes_ = call.reshape(call.indices(operand), call.ints({1}));
      length_ = call.op(Op::kGather, {call.sizes(input), axes_});
    }
  }

  ValueId length() const { return length_; }

  void cut(ValueId sizes) const {
    if (fixed_) {
      for (const ValueId part : parts_of(call_, input_, *fixed_, sizes)) call_.set(part);
      return;
    }
    sizes = call_.reshape(sizes, call_.ints({static_cast<int64_t>(call_.output_count())}));
    const ValueId fits =
        call_.op(Op::kAnd, {call_.op(Op::kEqual, {call_.op(Op::kReduceSum, {sizes}), length_}),
                            call_.op(Op::kGreaterOrEqual, {sizes, call_.ints({0})})});
    sizes = call_.op(Op::kRequire, {sizes, fits}, {{"message", "the parts don't add up to the axis"}});
    ValueId start = call_.ints({0});
    for (int64_t part = 0; part < static_cast<int64_t>(call_.output_count()); ++part) {
      const ValueId end = call_.op(Op::kAdd, {start, call_.slice(sizes, 0, part, part + 1)});
      call_.set(call_.op(Op::kSlice, {input_, std::exchange(start, end), end, axes_}));
    }
  }

 private:
  Call& call_;
  ValueId input_;
  std::optional<int64_t> fixed_;
  ValueId axes_ = kNone;
  ValueId length_ = kNone;
};

void split(Call& call) {
  const SplitAxis axis(call, call.input(1), 0);
  require(call.output_count() > 0, "it has no outputs");
  // Sizes that are spelled out make an uneven split an error.
  const ValueId counts = call.ints(Ints(call.output_count(), static_cast<int64_t>(call.output_count())));
  axis.cut(call.op(Op::kDiv, {axis.length(), counts}));
}

// A size of -1 takes what the others leave.
void split_v(Call& call) {
  const SplitAxis axis(call, call.input(0), 2);
  ValueId sizes = call.list(1);
  const std::optional<Ints> listed = call.known(sizes);
  if (!listed || std::find(listed->begin(), listed->end(), -1) != listed->end()) {
    const ValueId others = call.op(Op::kAdd, {call.op(Op::kReduceSum, {sizes}), call.ints({1})});
    const ValueId rest = call.op(Op::kSub, {axis.length(), others});
    sizes = call.op(Op::kWhere, {call.op(Op::kEqual, {sizes, call.ints({-1})}), rest, sizes});
  }
  axis.cut(sizes);
}

// A size of -1 reaches to the end.
void slice(Call& call) {
  const ValueId input = call.input(0);
  const ValueId begin = call.list(1);
  const ValueId size = call.list(2);
  const ValueId to_end = call.op(Op::kEqual, {size, call.ints({-1})});
  const ValueId end = call.op(Op::kWhere, {to_end, call.ints({kFarEnd}), call.op(Op::kAdd, {begin, size})});
  const ValueId result = call.op(Op::kSlice, {input, begin, end});
  const std::optional<Ints> starts = call.known(begin);
  const std::optional<Ints> sizes = call.known(size);
  const Shape shape = call.type(result).shape;
  for (size_t axis = 0; starts && sizes && axis < std::min({shape.size(), starts->size(), sizes->size()});
       ++axis) {
    const bool fits = (*sizes)[axis] == -1 || shape[axis] == kUnknown || shape[axis] == (*sizes)[axis];
    require((*starts)[axis] >= 0 && fits, "the slice leaves axis {} of shape {}", axis,
            call.type(input).shape);
  }
  call.set(result);
}

void strided_slice(Call& call) {
  constexpr Scalar<uint32_t> kFromStart{0}, kToEnd{1}, kEllipsis{2}, kNewAxis{3}, kShrink{4};
  constexpr Scalar<bool> kEndIsOffset{5};
  ValueId value = call.input(0);
  ValueId begin = call.list(1);
  ValueId end = call.list(2);
  ValueId step = call.list(3);
  const int64_t count = call.type(begin).count();
  if (count == kUnknown || count > 31) unsupported("the number of sliced axes must be fixed, and below 32");
  const SliceAxes plan = slice_axes(count, call.rank(value), call.options[kEllipsis], call.options[kNewAxis],
                                    call.options[kShrink]);

  const auto replace = [&](ValueId& list, Scalar<uint32_t> field, auto replacement) {
    const uint32_t mask = call.options[field];
    if (mask == 0) return;
    Tensor flags(DType::kBool, {count});
    for (int64_t entry = 0; entry < count; ++entry)
      flags.mutable_data<bool>()[entry] = (mask >> entry & 1) != 0;
    list = call.op(Op::kWhere, {call.builder.constant(std::move(flags)), replacement(), list});
  };
  const auto by_direction = [&](int64_t forwards, int64_t backwards) {
    return call.op(Op::kWhere, {call.op(Op::kGreater, {step, call.ints({0})}), call.ints({forwards}),
                                call.ints({backwards})});
  };
  if (call.options[kEndIsOffset]) end = call.op(Op::kAdd, {begin, end});
  replace(begin, kFromStart, [&] { return by_direction(0, kFarEnd); });
  replace(end, kToEnd, [&] { return by_direction(kFarEnd, -kFarEnd); });
  replace(end, kShrink, [&] {
    const ValueId last = call.op(Op::kEqual, {begin, call.ints({-1})});
    return call.op(Op::kWhere, {last, call.ints({kFarEnd}), call.op(Op::kAdd, {begin, call.ints({1})})});
  });
  replace(step, kShrink, [&] { return call.ints({1}); });

  const auto cutting = [&](ValueId list) {
    return std::ssize(plan.entries) == count ? list : call.op(Op::kGather, {list, call.ints(plan.entries)});
  };
  if (!plan.axes.empty()) {
    value = call.op(Op::kSlice, {value, cutting(begin), cutting(end), call.ints(plan.axes), cutting(step)});
  }
  if (!plan.dropped.empty()) value = call.op(Op::kSqueeze, {value, call.ints(plan.dropped)});
  if (!plan.added.empty()) value = call.op(Op::kUnsqueeze, {value, call.ints(plan.added)});
  call.set(value);
}

void reverse(Call& call) {
  const ValueId axes = call.list(1);
  const auto each = [&](int64_t number) {
    return call.op(Op::kExpand, {call.ints({number}), call.sizes(axes)});
  };
  call.set(call.op(Op::kSlice, {call.input(0), each(-1), each(-kFarEnd), axes, each(-1)}));
}

// TFLite has a pair for each axis. The graph has all the starts, then all the ends.
ValueId pads_of(const Call& call, size_t input) {
  const ValueId pairs = call.indices(input);
  if (const std::optional<Ints> listed = call.known(pairs)) {
    require(std::none_of(listed->begin(), listed->end(), [](int64_t pad) { return pad < 0; }),
            "a padding is negative");
  }
  return call.reshape(call.transpose(call.reshape(pairs, call.ints({-1, 2})), {1, 0}), call.ints({-1}));
}

void pad(Call& call) {
  const ValueId input = call.input(0);
  ValueId filler = kNone;
  if (call.has(2)) filler = call.reshape(call.relabel(call.input(2), call.type(input)), call.ints({}));
  call.set(call.op(Op::kPad, {input, pads_of(call, 1), filler}));
}

void mirror_pad(Call& call) {
  constexpr Scalar<int8_t> kMode{0};
  const int mode = call.options[kMode];
  require(mode == 0 || mode == 1, "the mode number {} is neither REFLECT nor SYMMETRIC", mode);
  call.set(
      call.op(Op::kPad, {call.input(0), pads_of(call, 1)}, {{"mode", mode == 0 ? "reflect" : "symmetric"}}));
}

void with_list(Call& call) { call.set(call.op(call.target, {call.input(0), call.list(1)})); }

void rearrange_depth(Call& call) {
  constexpr Scalar<int32_t> kBlockSize{0};
  call.set(call.op(call.target, {call.input(0)},
                   {{"blocksize", call.options[kBlockSize]}, {"channels_last", 1}, {"mode", "DCR"}}));
}

// The number of axes after the first that SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND cut into blocks.
int64_t blocked_axes(const Call& call) {
  const int64_t count = call.type(call.input(1)).count();
  if (count == kUnknown) unsupported("the number of block sizes must be fixed");
  require(count > 0 && count < call.rank(call.input(0)), "there are {} block sizes for shape {}", count,
          call.type(call.input(0)).shape);
  return count;
}

Ints counting(int64_t first, int64_t end) {
  Ints numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

// The order that takes batch, (place, offset) for each blocked axis and the rest to offsets, batch, places.
Ints blocks_first(int64_t blocked, int64_t rank) {
  Ints order = counting(0, rank + blocked);
  for (int64_t axis = 0; axis < blocked; ++axis) {
    order[axis] = 2 * axis + 2;
    order[blocked + 1 + axis] = 2 * axis + 1;
  }
  order[blocked] = 0;
  return order;
}

void space_to_batch(Call& call) {
  const int64_t blocked = blocked_axes(call);
  const ValueId blocks = call.list(1);
  const ValueId padded =
      call.op(Op::kPad, {call.input(0), pads_of(call, 2), kNone, call.ints(counting(1, blocked + 1))});
  const ValueId batch = call.sizes(padded, 0, 1);
  const ValueId places = call.op(Op::kDiv, {call.sizes(padded, 1, blocked + 1), blocks});
  const ValueId rest = call.sizes(padded, blocked + 1);
  std::vector<ValueId> cut{batch};
  for (int64_t axis = 0; axis < blocked; ++axis) {
    for (const ValueId list : {places, blocks}) cut.push_back(call.slice(list, 0, axis, axis + 1));
  }
  cut.push_back(rest);
  const ValueId moved =
      call.transpose(call.reshape(padded, call.join(cut)), blocks_first(blocked, call.rank(padded)));
  call.set(call.reshape(
      moved, call.join({call.op(Op::kMul, {batch, call.op(Op::kReduceProd, {blocks})}), places, rest})));
}

void batch_to_space(Call& call) {
  const int64_t blocked = blocked_axes(call);
  const ValueId input = call.input(0);
  const ValueId blocks = call.list(1);
  const ValueId batch = call.op(Op::kDiv, {call.sizes(input, 0, 1), call.op(Op::kReduceProd, {blocks})});
  const Ints forward = blocks_first(blocked, call.rank(input));
  Ints order(forward.size());
  for (int64_t place = 0; place < std::ssize(order); ++place) order[forward[place]] = place;
  const ValueId moved =
      call.transpose(call.reshape(input, call.join({blocks, batch, call.sizes(input, 1)})), order);
  const ValueId space = call.op(Op::kMul, {call.sizes(input, 1, blocked + 1), blocks});
  const ValueId whole = call.reshape(moved, call.join({batch, space, call.sizes(input, blocked + 1)}));
  const ValueId crops = pads_of(call, 2);
  const ValueId ends = call.op(Op::kSub, {space, call.slice(crops, 0, blocked, kFarEnd)});
  call.set(call.op(Op::kSlice,
                   {whole, call.slice(crops, 0, 0, blocked), ends, call.ints(counting(1, blocked + 1))}));
}

void shape(Call& call) { call.set(call.cast(call.sizes(call.input(0)), call.declared().dtype)); }

void rank(Call& call) {
  call.set(call.cast(call.op(Op::kSize, {call.sizes(call.input(0))}), call.declared().dtype));
}

void fill(Call& call) {
  call.set(
      call.op(Op::kConstantOfShape, {call.list(0), call.reshape(call.stored(call.input(1)), call.ints({}))}));
}

void zeros_like(Call& call) {
  call.set(call.op(Op::kConstantOfShape,
                   {call.sizes(call.input(0)), call.builder.scalar(call.declared().real_dtype(), 0)}));
}

void range(Call& call) {
  const auto scalar = [&](size_t input) { return call.reshape(call.input(input), call.ints({})); };
  call.emit(Op::kRange, {scalar(0), scalar(1), scalar(2)});
}

void broadcast_args(Call& call) {
  const ValueId length = call.op(Op::kMax, {call.sizes(call.list(0)), call.sizes(call.list(1))});
  const auto lined_up = [&](ValueId sizes) {
    const ValueId pads = call.join({call.op(Op::kSub, {length, call.sizes(sizes)}), call.ints({0})});
    return call.op(Op::kPad, {sizes, pads, call.number(sizes, 1)});
  };
  const ValueId first = lined_up(call.list(0));
  const ValueId second = lined_up(call.list(1));
  call.set(call.cast(call.op(Op::kWhere, {call.op(Op::kEqual, {first, call.ints({1})}), second, first}),
                     call.declared().dtype));
}

constexpr Operator kMovementOperators[] = {
    {2, "CONCATENATION", concatenation, 10},
    {5, "DEPTH_TO_SPACE", rearrange_depth, 94, Op::kDepthToSpace},
    {22, "RESHAPE", reshape, 17},
    {26, "SPACE_TO_DEPTH", rearrange_depth, 19, Op::kSpaceToDepth},
    {34, "PAD", pad},
    {37, "BATCH_TO_SPACE_ND", batch_to_space},
    {38, "SPACE_TO_BATCH_ND", space_to_batch},
    {39, "TRANSPOSE", transpose},
    {43, "SQUEEZE", squeeze, 30},
    {45, "STRIDED_SLICE", strided_slice, 32},
    {49, "SPLIT", split, 35},
    {60, "PADV2", pad},
    {65, "SLICE", slice},
    {69, "TILE", with_list, 0, Op::kTile},
    {70, "EXPAND_DIMS", expand_dims},
    {77, "SHAPE", shape},
    {83, "PACK", pack, 59},
    {88, "UNPACK", unpack, 64},
    {93, "ZEROS_LIKE", zeros_like},
    {94, "FILL", fill},
    {96, "RANGE", range},
    {100, "MIRROR_PAD", mirror_pad, 77},
    {102, "SPLIT_V", split_v, 79},
    {105, "REVERSE_V2", reverse},
    {110, "RANK", rank},
    {124, "DENSIFY", densify},
    {130, "BROADCAST_TO", with_list, 0, Op::kExpand},
    {145, "BROADCAST_ARGS", broadcast_args},
};

}  // namespace

std::span<const Operator> movement_operators() { return kMovementOperators; }

}  // namespace marquet::tflite
