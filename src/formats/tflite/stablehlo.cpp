// The general windowing, padding and indexing operators that come from StableHLO, as converters emit them for
// JAX and PyTorch models.

#include <algorithm>

#include "formats/tflite/call.hpp"

namespace marquet::tflite {
namespace {

// A list with an entry for each axis. One that is left out has `otherwise` for all.
Ints per_axis(Ints list, size_t count, int64_t otherwise) {
  if (list.empty()) list.assign(count, otherwise);
  require(list.size() == count, "a list has {} entries, where {} are needed", list.size(), count);
  for (const int64_t entry : list)
    require(entry == static_cast<int32_t>(entry), "the size {} is too large", entry);
  return list;
}

ValueId steps_up_to(const Call& call, int64_t first, ValueId end, int64_t step) {
  const auto scalar = [&](ValueId value) { return call.reshape(value, call.ints({})); };
  return call.op(Op::kRange, {scalar(call.ints({first})), scalar(end), scalar(call.ints({step}))});
}

ValueId filler_of(const Call& call, size_t input) {
  return call.reshape(call.stored(call.input(input)), call.ints({}));
}

// Spreads the elements `steps` apart along each axis.
ValueId dilated(const Call& call, ValueId value, const Ints& steps, ValueId filler) {
  for (int64_t axis = 0; axis < std::ssize(steps); ++axis) {
    require(steps[axis] > 0, "the dilation {} is not positive", steps[axis]);
    if (steps[axis] == 1) continue;
    const ValueId gaps = call.op(Op::kPad, {call.op(Op::kUnsqueeze, {value, call.ints({axis + 1})}),
                                            call.ints({0, steps[axis] - 1}), filler, call.ints({axis + 1})});
    const ValueId size = call.op(Op::kMul, {call.sizes(value, axis, axis + 1), call.ints({steps[axis]})});
    const ValueId shape = call.join({call.sizes(value, 0, axis), size, call.sizes(value, axis + 1)});
    value = call.slice(call.reshape(gaps, shape), axis, 0, 1 - steps[axis]);
  }
  return value;
}

void dilate(Call& call) {
  const ValueId input = call.stored(call.input(0));
  call.set(dilated(call, input, per_axis(call.fixed(1, "the dilations"), call.rank(input), 1),
                   filler_of(call, 2)));
}

void pad_with_gaps(Call& call) {
  constexpr List<int64_t> kBefore{0}, kAfter{1}, kBetween{2};
  const ValueId input = call.stored(call.input(0));
  const auto list = [&](List<int64_t> field) { return per_axis(call.options[field], call.rank(input), 0); };
  Ints steps = list(kBetween);
  for (int64_t& step : steps) ++step;
  const ValueId filler = filler_of(call, 1);
  call.set(call.op(Op::kPad, {dilated(call, input, steps, filler),
                              call.join({call.ints(list(kBefore)), call.ints(list(kAfter))}), filler}));
}

// A way to combine two elements, under the names that the graph's operators have for it.
struct Combination {
  Op binary, reduce;
  std::string_view scatter;
};
constexpr Combination kSum{Op::kAdd, Op::kReduceSum, "add"};
constexpr Combination kProduct{Op::kMul, Op::kReduceProd, "mul"};
constexpr Combination kLeast{Op::kMin, Op::kReduceMin, "min"};
constexpr Combination kMost{Op::kMax, Op::kReduceMax, "max"};
constexpr Combination kAll{Op::kAnd, Op::kReduceMin, "min"};
constexpr Combination kAny{Op::kOr, Op::kReduceMax, "max"};
constexpr Combination kSecond{Op::kCustom, Op::kCustom, "none"};

// What a subgraph of two scalars does with them.
Combination combination_of(const Call& call, int64_t index) {
  const Subgraph& body = call.scope.import.file.subgraph(index);
  if (body.inputs.size() == 2 && body.outputs.size() == 1) {
    if (body.operators.empty() && body.outputs[0] == body.inputs[1]) return kSecond;
    if (body.operators.size() == 1 && body.operators[0].outputs == body.outputs &&
        std::is_permutation(body.inputs.begin(), body.inputs.end(), body.operators[0].inputs.begin(),
                            body.operators[0].inputs.end())) {
      const Operator* row = find_operator(body.operators[0]);
      const bool activated =
          row != nullptr && body.operators[0].options(row->options)[Scalar<int8_t>{0}] != 0;
      for (const Combination& known : {kSum, kProduct, kLeast, kMost, kAll, kAny}) {
        if (row != nullptr && row->target == known.binary && !activated) return known;
      }
    }
  }
  unsupported("its subgraph must be one sum, product, minimum, maximum, and or or of its two inputs");
}

// All the combinations are associative, so a window is reduced one axis at a time.
void reduce_windows(Call& call, ValueId value, const Combination& combination, Ints window, Ints strides,
                    Ints dilations) {
  if (combination.reduce == Op::kCustom) unsupported("its subgraph doesn't combine its inputs");
  const size_t rank = call.rank(value);
  window = per_axis(window, rank, 1);
  strides = per_axis(strides, rank, 1);
  dilations = per_axis(dilations, rank, 1);
  for (int64_t axis = 0; axis < std::ssize(window); ++axis) {
    require(window[axis] > 0 && strides[axis] > 0 && dilations[axis] > 0,
            "window sizes and strides must be positive");
    if (window[axis] == 1 && strides[axis] == 1) continue;
    const int64_t last = (window[axis] - 1) * dilations[axis];
    const ValueId starts = steps_up_to(
        call, 0, call.op(Op::kSub, {call.sizes(value, axis, axis + 1), call.ints({last})}), strides[axis]);
    const ValueId taps = call.op(Op::kAdd, {call.op(Op::kUnsqueeze, {starts, call.ints({1})}),
                                            steps_up_to(call, 0, call.ints({last + 1}), dilations[axis])});
    value = call.op(combination.reduce,
                    {call.op(Op::kGather, {value, taps}, {{"axis", axis}}), call.ints({axis + 1})},
                    {{"keepdims", 0}});
  }
  call.set(call.op(combination.binary, {value, filler_of(call, 1)}));
}

void reduce_window(Call& call) {
  constexpr Scalar<int32_t> kFunction{0};
  constexpr Combination kFunctions[] = {kSum, kProduct, kLeast, kMost, kAll, kAny};
  const int function = call.options[kFunction];
  if (function < 1 || function > std::ssize(kFunctions))
    unsupported("the function number {} is not supported", function);
  reduce_windows(call, call.stored(call.input(0)), kFunctions[function - 1], call.fixed(2, "the window"),
                 call.fixed(3, "the strides"), call.fixed(4, "the dilations"));
}

void padded_reduce_window(Call& call) {
  constexpr List<int64_t> kWindow{0}, kStrides{1}, kInputDilations{2}, kWindowDilations{3}, kPadding{4};
  constexpr Scalar<int32_t> kBody{5};
  ValueId value = call.stored(call.input(0));
  const int64_t rank = call.rank(value);
  const ValueId filler = filler_of(call, 1);
  value = dilated(call, value, per_axis(call.options[kInputDilations], rank, 1), filler);
  const ValueId pairs =
      call.reshape(call.ints(per_axis(call.options[kPadding], 2 * rank, 0)), call.ints({rank, 2}));
  value =
      call.op(Op::kPad, {value, call.reshape(call.transpose(pairs, {1, 0}), call.ints({2 * rank})), filler});
  reduce_windows(call, value, combination_of(call, call.options[kBody]), call.options[kWindow],
                 call.options[kStrides], call.options[kWindowDilations]);
}

bool contains(const Ints& list, int64_t value) {
  return std::find(list.begin(), list.end(), value) != list.end();
}

// How a gather's result, or a scatter's updates, are windows on the operand.
struct Windows {
  Ints window_axes;    // Of the result. The others run over the windows.
  Ints dropped_axes;   // Of the operand: the windows have size 1 there, and no axis.
  Ints start_axes;     // The operand's axis for each entry of a start.
  int64_t entry_axis;  // Of the starts.
  Ints sizes{};        // Of a window, for each axis of the operand.
};

// For each element of the result, its place in the flattened operand. `inside` moves each window into the
// operand; without it, an element outside gets the place just past the end.
ValueId flat_places(const Call& call, const Shape& shape, const Windows& windows, bool inside) {
  ValueId starts = call.indices(1);
  if (windows.entry_axis == call.rank(starts)) starts = call.op(Op::kUnsqueeze, {starts, call.ints({-1})});
  const int64_t entry_axis = normalize_axis(windows.entry_axis, call.rank(starts));
  const int64_t rank = call.rank(starts) - 1 + std::ssize(windows.window_axes);
  require(windows.sizes.size() == shape.size() &&
              std::is_sorted(windows.window_axes.begin(), windows.window_axes.end()),
          "its axis lists don't fit the operand's shape {}", shape);
  const auto number = [&](int64_t value) { return call.reshape(call.ints({value}), call.ints({})); };
  const auto start_of = [&](int64_t entry) {
    const ValueId start = call.op(Op::kGather, {starts, number(entry)}, {{"axis", entry_axis}});
    return windows.window_axes.empty() ? start
                                       : call.op(Op::kUnsqueeze, {start, call.ints(windows.window_axes)});
  };
  const Dims strides = row_major_strides(shape);
  ValueId places = call.op(Op::kMul, {start_of(0), number(0)});
  ValueId outside = call.builder.scalar(DType::kBool, 0);
  size_t window_axis = 0;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    require(windows.sizes[axis] >= 0 && windows.sizes[axis] <= shape[axis],
            "a window is larger than shape {}", shape);
    const auto entry = std::find(windows.start_axes.begin(), windows.start_axes.end(), axis);
    ValueId index =
        entry == windows.start_axes.end() ? number(0) : start_of(entry - windows.start_axes.begin());
    if (inside) index = call.op(Op::kClip, {index, number(0), number(shape[axis] - windows.sizes[axis])});
    if (!contains(windows.dropped_axes, axis)) {
      require(window_axis < windows.window_axes.size(), "it lists too few window axes");
      Ints along(rank, 1);
      along[normalize_axis(windows.window_axes[window_axis++], rank)] = windows.sizes[axis];
      index = call.op(Op::kAdd, {index, call.reshape(steps_up_to(call, 0, number(windows.sizes[axis]), 1),
                                                     call.ints(along))});
    }
    if (!inside) {
      const ValueId beyond = call.op(Op::kOr, {call.op(Op::kLess, {index, number(0)}),
                                               call.op(Op::kGreaterOrEqual, {index, number(shape[axis])})});
      outside = call.op(Op::kOr, {outside, beyond});
    }
    places = call.op(Op::kAdd, {places, call.op(Op::kMul, {index, number(strides[axis])})});
  }
  return inside ? places : call.op(Op::kWhere, {outside, number(element_count(shape)), places});
}

Shape fixed_shape(const Call& call, size_t input) {
  const TensorType type = call.type(call.input(input));
  if (!type.is_static()) unsupported("the shape of input {} must be fixed", input);
  return type.shape;
}

void gather_slices(Call& call) {
  constexpr List<int64_t> kWindowAxes{0}, kDroppedAxes{1}, kStartAxes{2}, kSizes{4};
  constexpr Scalar<int64_t> kEntryAxis{3};
  const Table& options = call.options;
  const Windows windows{options[kWindowAxes], options[kDroppedAxes], options[kStartAxes], options[kEntryAxis],
                        options[kSizes]};
  call.set(call.op(Op::kGather, {call.reshape(call.input(0), call.ints({-1})),
                                 flat_places(call, fixed_shape(call, 0), windows, true)}));
}

void scatter(Call& call) {
  constexpr List<int64_t> kWindowAxes{1}, kDroppedAxes{2}, kStartAxes{3};
  constexpr Scalar<int64_t> kEntryAxis{4};
  constexpr Scalar<int32_t> kBody{6};
  const Table& options = call.options;
  Windows windows{options[kWindowAxes], options[kDroppedAxes], options[kStartAxes], options[kEntryAxis]};
  const Shape shape = fixed_shape(call, 0);
  const Shape updates = fixed_shape(call, 2);
  size_t next = 0;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const bool dropped = contains(windows.dropped_axes, axis) || next == windows.window_axes.size();
    windows.sizes.push_back(
        dropped ? 1 : updates[normalize_axis(windows.window_axes[next++], std::ssize(updates))]);
  }
  const ValueId places = call.op(Op::kUnsqueeze, {flat_places(call, shape, windows, false), call.ints({-1})});
  const ValueId with_spare =
      call.op(Op::kPad, {call.reshape(call.stored(call.input(0)), call.ints({-1})), call.ints({0, 1})});
  const ValueId updated = call.op(Op::kScatterND, {with_spare, places, call.stored(call.input(2))},
                                  {{"reduction", std::string(combination_of(call, options[kBody]).scatter)}});
  call.set(call.reshape(call.slice(updated, 0, 0, -1), call.ints(shape)));
}

constexpr Operator kStablehloOperators[] = {
    {190, "STABLEHLO_SCATTER", scatter, 1007},
    {195, "STABLEHLO_PAD", pad_with_gaps, 1010},
    {198, "STABLEHLO_REDUCE_WINDOW", padded_reduce_window, 1013},
    {201, "STABLEHLO_GATHER", gather_slices, 1016},
    {203, "DILATE", dilate},
    {205, "REDUCE_WINDOW", reduce_window, 1020},
};

}  // namespace

std::span<const Operator> stablehlo_operators() { return kStablehloOperators; }

}  // namespace marquet::tflite
